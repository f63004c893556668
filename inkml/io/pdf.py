"""PDF pages, as a viewer shows them and at the resolution of their scans."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pypdfium2
from pypdfium2 import PdfMatrix, raw

from inkml.io.images import decode_jpeg, open_image
from inkml.io.page import Page, Pages, check_size
from inkml.records import InputError
from inkml.settings import Settings

DEFAULT_DENSITY = 300 / 72  # pixels to a point
SMALLEST_SCAN = 0.15  # of the area shown: a cheque on A4
LAYERED_PIXELS = 20_000_000  # the most that coarse layers are enlarged to
INSET = 0.05  # pixels. PDFium rounds a picture's edges outwards, and resamples it if it gains a row.
FLAGS = raw.FPDF_ANNOT | raw.FPDF_REVERSE_BYTE_ORDER | raw.FPDF_RENDER_LIMITEDIMAGECACHE

Rectangle = tuple[float, ...]  # x0, y0, x1, y1

_PDFIUM = threading.RLock()  # it is not thread-safe, even across documents
_OPEN: set[Any] = set()  # so that the garbage collector does not close a document without the lock


@contextmanager
def pdf_pages(stream: BinaryIO) -> Iterator[Pages]:
    def read(number: int, settings: Settings) -> Page:
        with _PDFIUM, closing(document[number]) as page:
            return Page.of(_render(page))

    with _PDFIUM:
        try:
            document = pypdfium2.PdfDocument(stream)
        except pypdfium2.PdfiumError as error:
            raise InputError(f"cannot open the PDF: {error}") from error
        count = len(document)
        _OPEN.add(document)
    try:
        yield Pages(count, read)
    finally:
        with _PDFIUM:
            document.close()
            _OPEN.discard(document)


class _Picture(NamedTuple):
    density: tuple[float, float]  # its pixels to a point, across and down the page
    size: float  # of the part that is shown
    place: Rectangle


def _render(page: Any) -> np.ndarray:
    """A page that is nothing but a scan on blank paper is cut to the scan."""
    turn = PdfMatrix().rotate(page.get_rotation())
    left, _, _, top = turn.on_rect(*page.get_bbox())
    shown = turn.translate(-left, -top).scale(1, -1)  # to points from the top left corner
    area: Rectangle = (0, 0, *page.get_size())
    pictures = sorted(_pictures(page, shown, area), reverse=True)
    if len(pictures) == 1 and not raw.FPDFPage_GetAnnotCount(page):
        marks = [_common(shown.on_rect(*each.get_bounds()), area) for each in page.get_objects(max_depth=1)]
        if all(_size(_common(mark, pictures[0].place)) >= 0.999 * _size(mark) for mark in marks):
            area = _common(pictures[0].place, area)

    density, place = _scan_among(pictures, area)
    (width, x_scale, x), (height, y_scale, y) = (_grid(area[at::2], place[at::2], density[at]) for at in (0, 1))
    check_size(height, width, 3)
    # Of a scan in strips, only one can be laid exactly. The others may repeat a row, but must not be blurred.
    in_strips = sum(np.allclose(each.density, density, rtol=0.02) for each in pictures) > 1
    flags = FLAGS | raw.FPDF_RENDER_NO_SMOOTHIMAGE * in_strips
    pixels = np.full((height, width, 3), 255, np.uint8)
    buffer = np.ctypeslib.as_ctypes(pixels.reshape(-1))
    with closing(pypdfium2.PdfBitmap.new_native(width, height, raw.FPDFBitmap_BGR, True, buffer)) as bitmap:
        to_pixels, clip = PdfMatrix(x_scale, 0, 0, y_scale, x, y).to_raw(), raw.FS_RECTF(0, 0, width, height)
        raw.FPDF_RenderPageBitmapWithMatrix(bitmap, page, to_pixels, clip, flags)
    return pixels


def _pictures(page: Any, shown: PdfMatrix, area: Rectangle) -> Iterator[_Picture]:
    for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        matrix = _placement(picture).multiply(shown)
        if size := _size(_common(place := matrix.on_rect(0, 0, 1, 1), area)):
            width, height = picture.get_px_size()
            check_size(height, width, 3)
            if not _is_whole(picture):
                raise InputError(f"a picture of {width} x {height} pixels is damaged or truncated")
            across, down = width / math.hypot(matrix.a, matrix.b), height / math.hypot(matrix.c, matrix.d)
            yield _Picture((across, down) if abs(matrix.a) >= abs(matrix.b) else (down, across), size, place)


def _scan_among(pictures: list[_Picture], area: Rectangle) -> tuple[tuple[float, float], Rectangle]:
    """The density to draw at, and the place of the scan: the finest of the large pictures, which come finest first."""
    covered = np.cumsum([each.size for each in pictures]) / _size(area)
    if not pictures or covered[-1] < SMALLEST_SCAN:
        return (DEFAULT_DENSITY, DEFAULT_DENSITY), area
    density, _, place = pictures[np.searchsorted(covered, SMALLEST_SCAN)]
    finest = max(density)
    if covered[-1] > 1.5 and finest < 0.55 * DEFAULT_DENSITY:  # a copier's layers; PDFium does not show their mask
        finest = max(finest, min(DEFAULT_DENSITY, math.sqrt(LAYERED_PIXELS / _size(area))))
    return density if finest < 1.02 * min(density) else (finest, finest), place


def _grid(area: tuple[float, ...], scan: tuple[float, ...], density: float) -> tuple[int, float, float]:
    """Along one axis: the area's pixels, and the scale and shift that lay the scan's own pixels exactly on them."""
    scale = density - 2 * INSET / (scan[1] - scan[0])
    start, end = (round((edge - scan[0]) * density) for edge in area)
    return end - start, scale, INSET - scan[0] * scale - start


def _placement(item: Any) -> PdfMatrix:
    return item.get_matrix() if item.container is None else item.get_matrix().multiply(_placement(item.container))


def _common(a: Rectangle, b: Rectangle) -> Rectangle:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def _size(box: Rectangle) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _is_whole(picture: Any) -> bool:
    """PDFium draws what there is of a picture, and says nothing of the rest."""
    content, (width, height) = bytes(picture.get_data(decode_simple=True)), picture.get_px_size()
    match picture.get_filters(skip_simple=True):
        case ["DCTDecode"]:
            image = open_image(BytesIO(content))
            if decode_jpeg(content, min_height=1, min_width=1) is None:
                image.load()
            return image.width * image.height >= width * height
        case ["JPXDecode"]:
            return b"\xff\xd9" in content[-4096:]  # the end of the code stream
        case []:
            return 8 * len(content) >= width * height * (24 if picture.get_metadata().bits_per_pixel >= 24 else 1)
    return bool(content)

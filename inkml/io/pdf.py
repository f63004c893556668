"""Scanned PDFs."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from inkml.io.images import jpeg_step
from inkml.io.page import MAX_PAGES, Page, check_size
from inkml.records import InputError

POINTS_PER_INCH, DEFAULT_DPI = 72, 300
SMALLEST_SCAN = 0.15  # of the page: a cheque on A4


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        raise InputError(f"cannot open the PDF: {error}") from error
    with closing(document):
        if not 0 < len(document) <= MAX_PAGES:
            raise InputError(f"the PDF has {len(document)} pages; the limit is 1 to {MAX_PAGES}")
        yield document


def count_pages(path: Path) -> int:
    with _opened(path) as document:
        return len(document)


def read_pdf(path: Path, number: int) -> Page:
    """The way up that a viewer shows it. A page that is one picture gives that picture's own pixels."""
    from pypdfium2 import raw

    with _opened(path) as document:
        page = document[number]
        pictures = list(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
        for picture in pictures:
            width, height = picture.get_px_size()
            check_size(height, width, 3)
        steps = [
            jpeg_step(Image.open(io.BytesIO(picture.get_data(decode_simple=True)))) or 0
            for picture in pictures
            if picture.get_filters(skip_simple=True) == ["DCTDecode"]
        ]
        pixels = _as_stored(pictures[0], page) if len(pictures) == 1 else None
        if pixels is None:
            scale = DEFAULT_DPI / POINTS_PER_INCH
            check_size(round(page.get_height() * scale), round(page.get_width() * scale), 3)
            pixels = np.array(page.render(scale).to_pil().convert("RGB"))
    return replace(Page.of(pixels), jpeg_step=max(steps, default=None))


def _as_stored(picture: Any, page: Any) -> np.ndarray | None:
    """None if the picture is only a small part of the page."""
    matrix, container = picture.get_matrix(), picture.container
    while container is not None:
        matrix, container = matrix.multiply(container.get_matrix()), container.container
    if abs(matrix.a * matrix.d - matrix.b * matrix.c) < SMALLEST_SCAN * page.get_width() * page.get_height():
        return None
    pixels = np.array(picture.get_bitmap().to_pil().convert("RGB"))
    if abs(matrix.a) >= abs(matrix.b):
        pixels = pixels[:: 1 if matrix.d > 0 else -1, :: 1 if matrix.a > 0 else -1]
    else:
        pixels = pixels.swapaxes(0, 1)[:: -1 if matrix.b > 0 else 1, :: -1 if matrix.c > 0 else 1]
    return np.rot90(pixels, -page.get_rotation() // 90)

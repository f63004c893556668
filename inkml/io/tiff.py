"""TIFF files: tifffile finds the pages and their samples, and libtiff converts what it leaves as stored."""

import logging
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from inkml.io.arrays import last_channel
from inkml.io.colour import Space, to_srgb, upright
from inkml.io.page import MAX_PAGES, Page, Pages, check_size
from inkml.records import InputError
from inkml.settings import Settings

SPACES: dict[int, tuple[Space, int]] = {  # and their channels
    PHOTOMETRIC.MINISBLACK: ("gray", 1),
    PHOTOMETRIC.MINISWHITE: ("gray", 1),
    PHOTOMETRIC.PALETTE: ("rgb", 1),
    PHOTOMETRIC.RGB: ("rgb", 3),
    PHOTOMETRIC.YCBCR: ("rgb", 3),
    PHOTOMETRIC.CIELAB: ("lab", 3),
    PHOTOMETRIC.ICCLAB: ("lab", 3),
    PHOTOMETRIC.SEPARATED: ("cmyk", 4),
}
ORIENTATION, PAGE_NUMBER = 274, 297
THUMBNAIL_SIDE = 512

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters is raised here


@contextmanager
def tiff_pages(stream: BinaryIO) -> Iterator[Pages]:
    with tifffile.TiffFile(stream, name="") as tiff:
        found, is_cut = _directories(tiff)
        pages = [page for page in found if not (page.is_reduced or page.is_mask)]
        pages = [page for at, page in enumerate(pages) if not _is_thumbnail(page, pages[max(at - 1, 0) : at + 2])]
        if not pages:
            raise InputError("the TIFF holds no full page; it may be truncated")
        promised = int(np.ravel(pages[0].tags.valueof(PAGE_NUMBER, 0))[-1])

        def read(number: int, settings: Settings) -> Page:
            if number >= len(pages):
                raise InputError(f"the file is damaged or truncated: all after page {len(pages)} is lost")
            return _read(pages[number], stream, settings.kind)

        yield Pages(max(len(pages) + 1, min(promised, MAX_PAGES)) if is_cut else len(pages), read, may_be_bands=True)


def _directories(tiff: tifffile.TiffFile) -> tuple[list[tifffile.TiffPage], bool]:
    """Those that can be read, and whether their chain breaks off, which tifffile only logs."""
    if len(tiff.pages) > 2 * MAX_PAGES:  # each may have a thumbnail
        raise InputError(f"{len(tiff.pages)} pages is past the limit of {MAX_PAGES}")
    found = []
    with suppress(tifffile.TiffFileError, struct.error):
        for number in range(len(tiff.pages)):
            found.append(tiff.pages.get(number, aspage=True).aspage())
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        return found, tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
    return found, True


def _is_thumbnail(page: tifffile.TiffPage, neighbours: list[tifffile.TiffPage]) -> bool:
    """Many are not marked. One is far smaller than the page beside it, and has its shape unless it is tiny."""
    short, long = sorted((page.imagewidth, page.imagelength))
    for other_short, other_long in (sorted((other.imagewidth, other.imagelength)) for other in neighbours):
        if 0 < 4 * long <= min(other_long, 4 * THUMBNAIL_SIDE):
            same_shape = abs(other_short * long / other_long - short) <= 1.5
            if same_shape or 8 * long <= min(other_long, 4 * THUMBNAIL_SIDE):
                return True
    return False


def _read(page: tifffile.TiffPage, stream: BinaryIO, kind: str) -> Page:
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel)
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    lost_tag = page.samplesperpixel > 1 and "BitsPerSample" not in page.tags  # tifffile drops one that is cut off
    if lost_tag or max(ends) > page.parent.filehandle.size or 0 in page.databytecounts:
        raise InputError("the file is damaged or truncated")
    if page.photometric not in SPACES:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"TIFF colour space {name} is not supported; save it as RGB")
    space, channels = SPACES[page.photometric]
    pixels = upright(_samples(page, stream), page.tags.valueof(ORIENTATION, 1))
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if pixels.shape[2] > channels + 1 or (pixels.shape[2] > channels and _are_bands(pixels, space, extra, kind)):
        return replace(Page.of(pixels), no_data=(float(page.nodata),))
    if extra == EXTRASAMPLE.UNSPECIFIED:
        pixels = pixels[..., :channels]  # the rest is padding
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = np.asarray(page.colormap).T
        pixels = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[pixels[..., 0].astype(np.intp)]
    elif page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = ~pixels
    elif page.photometric == PHOTOMETRIC.CIELAB:  # its a* and b* are signed, and Little CMS takes them with an offset
        pixels = pixels.view(f"u{pixels.itemsize}")
        pixels = pixels ^ np.array([0, 1, 1, 0][: pixels.shape[2]], pixels.dtype) << 8 * pixels.itemsize - 1
    elif space == "rgb" and pixels.dtype == np.uint8 and np.max(page.bitspersample) < 8:
        pixels = pixels / np.float32(2 ** np.array(page.bitspersample) - 1)
    return Page.of(to_srgb(pixels, space, page.iccprofile, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA))


def _are_bands(pixels: np.ndarray, space: Space, extra: int, kind: str) -> bool:
    """With one sample more than the colour space has. Many programs tag any four bands as RGBA."""
    if space == "gray":
        return extra == EXTRASAMPLE.UNSPECIFIED
    if space != "rgb" or kind == "scan" or (extra == EXTRASAMPLE.ASSOCALPHA and (pixels <= pixels[..., 3:]).all()):
        return False
    return last_channel(pixels) in (("band", "unclear") if kind == "cube" else ("band",))


def _samples(page: tifffile.TiffPage, stream: BinaryIO) -> np.ndarray:
    """``[H, W, samples]``, with YCbCr as RGB."""
    is_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    if page.compression != COMPRESSION.OJPEG and (page.photometric != PHOTOMETRIC.YCBCR or is_jpeg):
        pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return pixels[0] if len(pixels) == 1 else np.moveaxis(pixels[..., 0], 0, 2)
    # libtiff would walk all the pages before this one, and half apply the orientation. So it gets a private copy
    # of the file in which this page is the first, and upright.
    is_file = not isinstance(stream, BytesIO)
    copy = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY) if is_file else bytearray(stream.getbuffer())  # type: ignore[attr-defined]
    layout = page.parent.tiff
    struct.pack_into(layout.offsetformat, copy, layout.offsetsize, page.offset)
    if tag := page.tags.get(ORIENTATION):
        struct.pack_into(f"{layout.byteorder}H", copy, tag.valueoffset, 1)
    try:
        return imagecodecs.tiff_decode(copy, asrgb=True)[..., :3]
    except imagecodecs.TiffError as error:
        raise InputError(f"this YCbCr or old-style JPEG TIFF cannot be converted ({error}); save it as RGB") from error

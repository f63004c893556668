"""Which reader opens a file. Its content decides, whatever its name."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np

from inkml.io import images, matlab, tiff
from inkml.io.arrays import page_of_array
from inkml.io.page import MAX_PAGES, Pages
from inkml.records import InputError

SUFFIXES = {*images.IMAGE_SUFFIXES, ".mat", ".npy", ".hdr", ".pdf"}


@contextmanager
def open_pages(file: Path | bytes) -> Iterator[Pages]:
    with BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        reader = _reader_of(stream) or images.image_pages
        with reader(stream) as pages:
            if not 0 < pages.length <= MAX_PAGES:
                raise InputError(f"{pages.length} pages is past the limit of 1 to {MAX_PAGES}")
            yield pages


def is_readable(path: Path) -> bool:
    """Whether the file starts like a scan or a cube."""
    try:
        with path.open("rb") as stream:
            return bool(_reader_of(stream) or images.open_image(stream))
    except Exception as error:  # decoders raise every type there is
        return "past the limit" in str(error)


def _reader_of(stream: BinaryIO) -> Callable[[BinaryIO], AbstractContextManager[Pages]] | None:
    start = stream.read(1024)
    stream.seek(0)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return tiff.tiff_pages
    if start.startswith(b"\x93NUMPY"):
        return _numpy_pages
    if start[124:128] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI"):
        return _matlab_pages
    if b"%PDF-" in start and not start.startswith((b"\xff\xd8", b"\x89PNG", b"PK")):  # it may follow some junk
        from inkml.io.pdf import pdf_pages

        return pdf_pages
    return None


@contextmanager
def _numpy_pages(stream: BinaryIO) -> Iterator[Pages]:
    array = np.load(stream) if isinstance(stream, BytesIO) else np.load(stream.name, mmap_mode="r")
    yield Pages(1, lambda _, settings: page_of_array(array, settings.kind))


@contextmanager
def _matlab_pages(stream: BinaryIO) -> Iterator[Pages]:
    yield Pages(1, lambda _, settings: matlab.read_matlab(stream, settings.cube.variable))

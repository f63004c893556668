"""Pages as Python callers give them: paths, bytes, file objects, Pillow images, arrays and tensors."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from inkml.io.arrays import SCAN_CHANNELS, page_of_array
from inkml.io.documents import open_document
from inkml.io.formats import open_pages
from inkml.io.images import page_of_image
from inkml.io.page import Pages
from inkml.io.reading import Source, blaming
from inkml.records import InputError

#: A path, bytes, a binary file object, a Pillow image, an array or a tensor. Torch is not imported here.
PageLike = Any
BYTES = (bytes, bytearray, memoryview)


@dataclass(frozen=True, eq=False)
class InMemory(Source):
    """A file's bytes, or pixels. ``label`` names it in errors."""

    label: str
    content: bytes | np.ndarray = b""
    problem: str | None = None
    path: None = None

    def sha256(self) -> str:
        """Of the file's bytes, or of the pixels as they were given."""
        with self._reading():
            content = self.content if isinstance(self.content, bytes) else np.ascontiguousarray(self.content).data
            return hashlib.sha256(content).hexdigest()

    def _check(self) -> None:
        if self.problem or (isinstance(self.content, bytes) and not self.content):
            raise InputError(self.problem or "the file is empty")

    def _open(self) -> AbstractContextManager[Pages]:
        if isinstance(content := self.content, bytes):
            return open_pages(content)
        return nullcontext(Pages(1, lambda _, settings: page_of_array(content, settings.kind)))


def open_source(source: PageLike) -> Source:
    """Never raises: as with a missing file, what is wrong is an `InputError` of the source's methods.

    A file object is read, and an image decoded, at once, so the caller may then close it or seek in it.
    """
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return open_document(source)
    name = getattr(source, "filename", None) or (hasattr(source, "read") and getattr(source, "name", None))
    label = name if name and isinstance(name, str) else f"the given {type(source).__name__}"
    try:
        with blaming(label):
            return InMemory(label, _content(source))
    except InputError as error:
        return InMemory(label, problem=str(error))


def _content(source: PageLike) -> bytes | np.ndarray:
    if isinstance(source, BYTES):
        return bytes(source)
    if isinstance(source, Image.Image):
        return page_of_image(source, "scan").pixels
    if hasattr(source, "detach") and hasattr(source, "cpu"):
        tensor = source.detach().cpu()
        # NumPy has no bfloat16, and float16 lacks its range.
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    if hasattr(source, "__array__"):
        return np.asarray(source)
    if hasattr(source, "read") and not hasattr(source, "encoding"):
        if getattr(source, "seekable", bool)():
            source.seek(0)
        return bytes(source.read())
    raise InputError("expected a path, bytes, a binary file object, a Pillow image, an array or a tensor")


def split_batch(pages: PageLike) -> list[PageLike]:
    """The pages of a list or of one ``[B, ...]`` array or tensor. One page alone is a batch of one."""
    if hasattr(pages, "ndim") and pages.ndim > 2:
        if pages.ndim > 3:
            return list(pages.detach().cpu() if hasattr(pages, "detach") else pages)
        if pages.shape[0] not in SCAN_CHANNELS and pages.shape[2] not in SCAN_CHANNELS:
            raise InputError(
                f"{list(pages.shape)} could be a batch of grey scans or one cube; "
                "give a list of pages, which works for either kind"
            )
    is_page = isinstance(pages, (str, *BYTES)) or hasattr(pages, "read") or getattr(pages, "ndim", 1) > 1
    return list(pages) if isinstance(pages, Iterable) and not is_page else [pages]

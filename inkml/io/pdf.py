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
    """The page as a viewer shows it, at the resolution of its largest picture, so that a plain scan is not resampled."""
    from pypdfium2 import raw

    with _opened(path) as document:
        page = document[number]
        pictures = list(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
        for picture in pictures:
            check_size(*picture.get_px_size(), 3)
        scale, step = DEFAULT_DPI / POINTS_PER_INCH, None
        if pictures:
            largest = max(pictures, key=lambda picture: np.prod(picture.get_px_size()))
            matrix, container = largest.get_matrix(), largest.container
            while container is not None:
                matrix, container = matrix.multiply(container.get_matrix()), container.container
            scale = largest.get_px_size()[0] / np.hypot(matrix.a, matrix.b)
            if largest.get_filters(skip_simple=True) == ["DCTDecode"]:
                step = jpeg_step(Image.open(io.BytesIO(largest.get_data(decode_simple=True))))
        width, height = (round(side * scale) for side in page.get_size())
        check_size(height, width, 3)
        # The renderer rounds sizes up, so ask for a hair less than the exact size.
        scale = min(width / page.get_width(), height / page.get_height()) * (1 - 1e-6)
        pixels = page.render(scale, rev_byteorder=True, no_smoothimage=True).to_numpy()[..., :3].copy()
    return replace(Page.of(pixels), jpeg_step=step)

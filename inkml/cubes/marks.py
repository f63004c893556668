"""The read step: a cube in strips, and the marks on it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.bands import LARGEST_VALUE, Bands, survey_bands
from inkml.features.binarise import sauvola
from inkml.features.filters import erode
from inkml.io.page import Page
from inkml.ops.devices import upload
from inkml.settings import Cube
from inkml.writing.blobs import label_blobs
from inkml.writing.lines import mask_stroke_width

PAPER_CELL = 8
STRIP_VALUES = 1 << 22
SMALLEST_MARK = 4


@dataclass(frozen=True)
class MarkedCube:
    page: Page
    bands: Bands
    recorded: Tensor  # [H, W], on the device
    marks: np.ndarray  # [H, W]: writing, print and anything else that is not paper
    paper_is_zero: bool  # someone has already cut the ink out


def strips(page: Page, bands: Bands, device: torch.device) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
    """Rows, their ``[rows, W, bands]`` values, and which of those are missing, if any. Missing values read as 0.

    A mapped file is never whole in memory.
    """
    height, width, _ = page.pixels.shape
    step = PAPER_CELL * max(1, STRIP_VALUES // (PAPER_CELL * width * len(bands.usable)))
    for top in range(0, height, step):
        rows = slice(top, top + step)
        values = torch.from_numpy(page.values(rows, bands.usable))
        low, high = values.aminmax()  # asked before the upload, so that nothing waits
        values = upload(values, device)
        missing = (
            None
            if low >= bands.floor and high < LARGEST_VALUE
            else ~((values >= bands.floor) & (values < LARGEST_VALUE))
        )
        yield rows, values if missing is None else values.masked_fill_(missing, 0), missing


def read_cube(page: Page, settings: Cube, device: torch.device) -> MarkedCube:
    """Marks are what is not zero in a cube whose paper is, and otherwise what Sauvola's method finds."""
    bands = survey_bands(page, settings)
    # An ink may fade in part of the spectrum, so each third of the bands gets its own picture.
    count = len(bands.usable)
    thirds = functional.one_hot(torch.arange(count) * min(3, count) // count).float()
    shares = upload(thirds / thirds.sum(0), device)
    weights = shares / upload(torch.from_numpy(bands.level).float(), device)[:, None]
    greys = weights.new_empty(weights.shape[1], *page.pixels.shape[:2])
    for rows, strip, missing in strips(page, bands, device):  # a list of results would pin each strip's freed memory
        grey = strip @ weights
        if missing is not None:
            grey /= ((~missing).float() @ shares).clamp_(min=1e-6)
        greys[:, rows] = grey.permute(2, 0, 1)
    recorded = greys.any(0)
    paper_is_zero = bool(recorded.float().mean() < 0.6 and erode(recorded, 6).sum() <= 0.3 * recorded.sum())
    marks = recorded.cpu().numpy() if paper_is_zero else _dark_marks(greys, settings.sauvola_k)
    return MarkedCube(page, bands, recorded, marks, paper_is_zero)


def _dark_marks(greys: Tensor, k: float) -> np.ndarray:
    for grey in greys:
        lacking = grey == 0
        grey.div_(grey.masked_fill(lacking, torch.nan).nanmedian()).masked_fill_(lacking, 1)

    def marks_within(radius: int) -> Tensor:
        return torch.stack([sauvola(grey, radius, k) for grey in greys]).any(0)

    marks = marks_within(20)
    if (width := mask_stroke_width(marks)) > 5:
        marks = marks_within(round(5 * width))
    blobs, stats = label_blobs(marks.cpu().numpy())
    return np.concatenate([[False], stats[:, 4] >= SMALLEST_MARK])[blobs]

"""Keeping print from passing for a second ink in a raw cube.

The finder lets some print through where it touches writing, and its spectrum then stands out. The print that the
finder did reject has that spectrum too, which gives the rest away.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.grouping import InkGroups, group_inks, whitening_of
from inkml.cubes.spectra import InkPixels
from inkml.ops.devices import upload
from inkml.ops.pointsets import float64_device
from inkml.ops.segments import Segments
from inkml.writing.blobs import label_blobs
from inkml.writing.detection import SURE

MOSTLY_PRINT = 0.5  # rejected pixels with an ink's spectrum, for each of its own
CHARACTER_LENGTH, CHARACTER_HEIGHT = 5, 3  # in stroke widths
SAMPLE = 20_000
ROUNDS = 3


class Print(NamedTuple):
    """What the finder made of a raw cube's marks."""

    spectra: Tensor  # of a sample of the pixels that it rejected
    pixels: int  # how many it rejected
    chance: np.ndarray  # [H, W], of being handwriting


def sample_of(rejected: np.ndarray) -> np.ndarray:
    places, sample = np.flatnonzero(rejected), np.zeros_like(rejected)
    sample.flat[places[:: 1 + len(places) // SAMPLE]] = True
    return sample


def group_written_inks(ink: InkPixels, printed: Print | None) -> tuple[InkPixels, InkGroups | None]:
    """`group_inks`, and the pixels kept for it in place of ``ink``."""
    found = group_inks(ink)
    for _ in range(ROUNDS):
        if printed is None or found is None or len(found.evidence) < 2:
            break
        sizes = found.labels.bincount()
        is_like_print = torch.zeros_like(sizes, dtype=torch.bool)
        if printed.pixels > MOSTLY_PRINT * sizes.min():
            is_like_print = printed.pixels * _shares_like(printed.spectra, ink, found.labels) > MOSTLY_PRINT * sizes
        doubtful = torch.zeros_like(ink.x, dtype=torch.bool)
        for number in range(len(sizes)):
            own = found.labels == number
            doubtful[own] = ~_written(ink, own, printed.chance, bool(is_like_print[number]))
        if not doubtful.any():
            break
        ink = ink.take_in_place(~doubtful)
        if len(ink) and not is_like_print[found.labels[doubtful]].any():  # specks hardly move the other inks
            return ink, found.take(~doubtful)
        found = group_inks(ink)
    return ink, found


def _shares_like(others: Tensor, ink: InkPixels, labels: Tensor) -> Tensor:
    """``[inks]``: the share of ``others`` that lie as near to each ink as most of its own pixels do."""
    count = int(labels.max()) + 1
    rows = [(labels == number).nonzero()[:, 0] for number in range(count)]
    sample = torch.cat([own[:: 1 + len(own) // SAMPLE] for own in rows])
    device, labels = float64_device(others.device), labels[sample]
    points, others = (
        functional.normalize(each.to(device).double(), dim=1) for each in (ink.spectra_of(sample), others)
    )
    centres = Segments.of(labels, count, device).sum(points) / upload(labels.bincount()[:, None], device)
    offsets = points - centres.index_select(0, upload(labels, device))
    spread = (offsets.T @ offsets / len(offsets)).cpu()
    whitening = whitening_of(spread + (1e-3 * spread.diag().mean() + 1e-12) * torch.eye(len(spread)))
    offsets, others, centres = (each @ upload(whitening, device) for each in (offsets, others, centres))
    lengths = offsets.norm(dim=1).cpu()
    reach = torch.stack([lengths[labels == number].quantile(0.9) for number in range(count)])
    distance, nearest = torch.cdist(others, centres).cpu().min(1)
    return nearest[distance < reach[nearest]].bincount(minlength=count) / max(1, len(others))


def _written(ink: InkPixels, own: Tensor, chance: np.ndarray, is_like_print: bool) -> Tensor:
    """Which of an ink's ``own`` pixels to keep.

    Specks alone make no ink. One that is like print keeps the strokes that are surely handwritten characters.
    """
    strokes, stats = label_blobs(ink.paint(own).numpy())
    y, x, width = ink.y[own].numpy(), ink.x[own].numpy(), ink.stroke_width
    stroke, (breadth, height, area) = strokes[y, x] - 1, stats[:, 2:].T
    kept = np.full(len(area), np.maximum(breadth, height).max() > CHARACTER_HEIGHT * width)
    if is_like_print:
        sure = np.bincount(stroke, chance[y, x]) > SURE * area
        kept = sure & (area > CHARACTER_LENGTH * width**2) & (height > CHARACTER_HEIGHT * width)
    return torch.from_numpy(kept[stroke])

"""Keeping print from passing for a second ink in a raw cube.

The finder lets some print through where it touches writing, and its spectrum then stands out. The print that the
finder did reject has that spectrum too, which gives the rest away.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.cells import means_by
from inkml.cubes.grouping import InkGroups, group_inks, whitening_of
from inkml.cubes.spectra import InkPixels
from inkml.writing.blobs import label_blobs
from inkml.writing.segments import SURE

MOSTLY_PRINT = 0.5  # rejected pixels with an ink's spectrum, for each of its own
CHARACTER_LENGTH, CHARACTER_HEIGHT = 5, 3  # in stroke widths
SAMPLE = 20_000
ROUNDS = 3


def group_written_inks(ink: InkPixels, read: Callable[[Tensor], InkPixels]) -> tuple[InkPixels, InkGroups | None]:
    """`group_inks`, and the pixels kept for it in place of ``ink``. ``read`` gives the cube's pixels under a mask."""
    found, search = group_inks(ink), ink.search
    if search is None:
        return ink, found
    count = int(search.rejected.sum())

    @cache
    def rejected_spectra() -> Tensor:
        places = search.rejected.flatten().nonzero()[:: 1 + count // SAMPLE, 0]
        return read(torch.zeros_like(search.rejected).put_(places, places >= 0)).spectra

    for _ in range(ROUNDS):
        if found is None or len(found.evidence) < 2:
            break
        sizes = found.labels.bincount().cpu()
        is_like_print = torch.zeros_like(sizes, dtype=torch.bool)
        if count > MOSTLY_PRINT * sizes[sizes > 0].min():  # else the cube need not be read again
            is_like_print = count * _shares_like(rejected_spectra(), ink.spectra, found.labels) > MOSTLY_PRINT * sizes
        doubtful = torch.zeros_like(ink.x, dtype=torch.bool)
        for number in sizes.nonzero()[:, 0].tolist():
            own = found.labels == number
            doubtful[own] = ~_written(ink, own, search.chance, bool(is_like_print[number]))
        if not doubtful.any():
            break
        ink = ink.take_in_place(~doubtful)
        if len(ink) and not is_like_print[found.labels[doubtful].cpu()].any():  # specks hardly move the other inks
            return ink, replace(found, labels=found.labels[~doubtful])
        found = group_inks(ink) if len(ink) else None
    return ink, found


def _shares_like(others: Tensor, spectra: Tensor, labels: Tensor) -> Tensor:
    """``[inks]``: the share of ``others`` that lie as near to each ink as most of its own pixels do."""
    count = int(labels.max()) + 1
    rows = [(labels == number).nonzero()[:, 0] for number in range(count)]
    sample = torch.cat([own[:: 1 + len(own) // SAMPLE] for own in rows])
    points, others = (functional.normalize(each.cpu().double(), dim=1) for each in (spectra[sample], others))
    labels = labels[sample].cpu()
    centres = means_by(points, labels, count)
    offsets = points - centres[labels]
    spread = offsets.T @ offsets / len(offsets)
    whitening = whitening_of(spread + (1e-3 * spread.diag().mean() + 1e-12) * torch.eye(len(spread)))
    lengths = (offsets @ whitening).norm(dim=1)
    reach = torch.stack([lengths.where(labels == number, torch.nan).nanquantile(0.9) for number in range(count)])
    distance, nearest = torch.cdist(others @ whitening, centres @ whitening).min(1)
    return nearest[distance < reach[nearest]].bincount(minlength=count) / max(1, len(others))


def _written(ink: InkPixels, own: Tensor, chance: Tensor, is_like_print: bool) -> Tensor:
    """Which of an ink's ``own`` pixels to keep.

    Specks alone make no ink. One that is like print keeps the strokes that are surely handwritten characters.
    """
    strokes, stats = label_blobs(ink.paint(own).cpu().numpy())
    y, x, width = ink.y[own], ink.x[own], ink.stroke_width
    stroke, (breadth, height, area) = strokes[y.cpu().numpy(), x.cpu().numpy()] - 1, stats[:, 2:].T
    kept = np.full(len(area), np.maximum(breadth, height).max() > CHARACTER_HEIGHT * width)
    if is_like_print:
        sure = np.bincount(stroke, chance[y, x].cpu().numpy()) > SURE * area
        kept = sure & (area > CHARACTER_LENGTH * width**2) & (height > CHARACTER_HEIGHT * width)
    return torch.from_numpy(kept[stroke]).to(own.device)

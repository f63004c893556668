"""Luo et al.'s window, slid along one line of writing."""

from itertools import accumulate, groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkml import ops
from inkml.cubes.spectra import InkPixels
from inkml.ops.pointsets import block_elements
from inkml.ops.windows import Score
from inkml.records import Box, Window
from inkml.settings import LuoMethod, Settings, Sliding, Thresholds

SCORES_OF: dict[LuoMethod, tuple[Score, ...]] = {
    "schwarz": ("schwarz",),
    "p2p": ("p2p",),
    "p2p_lof": ("p2p", "lof"),
    "p2p_cof": ("p2p", "cof"),
    "p2p_inflo": ("p2p", "inflo"),
}


class Ranges(NamedTuple):
    """Window ``w`` starts at column ``left[w]`` and holds pixels ``starts[w]:stops[w]``."""

    left: Tensor
    starts: Tensor
    stops: Tensor


class Line(NamedTuple):
    pixels: Tensor  # rows of the page's ink pixels, in column order
    ranges: Ranges


def slide(columns: Tensor, page_width: int, window: Sliding) -> Ranges:
    """Windows across the page, over pixels whose ``columns`` are sorted. The last one ends at the page's edge."""
    last = max(0, page_width - window.width)
    left = torch.arange(0, last + window.stride, window.stride).clamp_(max=last)
    return Ranges(left, torch.searchsorted(columns, left), torch.searchsorted(columns, left + window.width))


def inks_in(ranges: Ranges, labels: Tensor) -> Tensor:
    """How many different labels each window holds; -1 does not count."""
    running = functional.pad(functional.one_hot(labels + 1)[:, 1:].cumsum(0), (0, 0, 1, 0))
    return (running[ranges.stops] > running[ranges.starts]).sum(1)


def score_windows(
    spectra: Tensor, ranges: Ranges, names: tuple[Score, ...], settings: Settings, normalise: bool = True
) -> dict[str, Tensor]:
    """`ops.window_scores` on spectra of unit length, brought to the host."""
    knn, window = settings.knn, settings.window
    points = functional.normalize(spectra, dim=1) if normalise else spectra
    scores = ops.window_scores(
        points, ranges.starts, ranges.stops, names, knn.k, window.reduce, window.ends, window.restarts, knn.backend
    )
    return dict(zip(scores, torch.stack(list(scores.values())).cpu(), strict=True))


def score_lines(
    ink: InkPixels, lines: list[Line], names: tuple[Score, ...], settings: Settings
) -> list[dict[str, Tensor]]:
    """`score_windows` for each line. Lines are laid end to end, as many at a time as memory allows."""
    scores: list[dict[str, Tensor]] = []
    filled = accumulate(len(line.pixels) * ink.spectra.shape[1] for line in lines)
    budget = block_elements(ink.spectra.device)
    for _, batch in groupby(zip(filled, lines, strict=True), lambda each: each[0] // budget):
        some = [line for _, line in batch]
        offsets = accumulate((len(line.pixels) for line in some), initial=0)
        ranges = torch.cat([torch.stack(line.ranges) + at for line, at in zip(some, offsets, strict=False)], 1)
        found = score_windows(
            ink.spectra_of(torch.cat([line.pixels for line in some])), Ranges(*ranges), names, settings
        )
        parts = (each.split([len(line.ranges.left) for line in some]) for each in found.values())
        scores += [dict(zip(found, each, strict=True)) for each in zip(*parts, strict=True)]
    return scores


def over_threshold(scores: dict[str, Tensor], method: LuoMethod, thresholds: Thresholds) -> Tensor:
    """The largest of the method's scores over its threshold. More than 1 means two inks."""
    return torch.stack([scores[name] / getattr(thresholds, name) for name in SCORES_OF[method]]).amax(0)


def split_lines(ink: InkPixels, line_of: Tensor, window: Sliding) -> list[Line]:
    """``line_of`` numbers the lines from 0, with none empty."""
    by_line = line_of.argsort(stable=True).split(line_of.bincount().tolist())
    return [Line(pixels, slide(ink.x[pixels], ink.shape[1], window)) for pixels in by_line]


def window_records(
    ink: InkPixels, line: Line, number: int, inks: Tensor, scores: dict[str, Tensor], window: Sliding
) -> list[Window]:
    top, bottom = int(ink.y[line.pixels].min()), int(ink.y[line.pixels].max()) + 1
    left, starts, stops = line.ranges
    rows = zip(
        left.tolist(), (stops - starts).tolist(), inks.tolist(), *(s.tolist() for s in scores.values()), strict=True
    )
    return [
        Window(
            Box(x, top, min(x + window.width, ink.shape[1]), bottom),
            number,
            pixels,
            count,
            {name: float(f"{value:.6g}") for name, value in zip(scores, values, strict=True)},
        )
        for x, pixels, count, *values in rows
    ]


def labelled_windows(ink: InkPixels, line_of: Tensor, labels: Tensor, settings: Settings) -> list[Window]:
    """The window view of pixels whose inks are already decided, with the paper's best two scores beside it."""
    numbers, line_of = line_of.unique(return_inverse=True)
    lines = split_lines(ink, line_of, settings.window)
    windows = []
    for number, line, scores in zip(
        numbers.tolist(), lines, score_lines(ink, lines, ("p2p", "inflo"), settings), strict=True
    ):
        windows += window_records(ink, line, number, inks_in(line.ranges, labels[line.pixels]), scores, settings.window)
    return windows

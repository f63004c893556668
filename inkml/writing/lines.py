"""Strokes to words, and words to lines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inkml.records import Box

LINE_BREAK = 12  # word heights of empty space that end a line


def mask_stroke_width(mask: Tensor | np.ndarray) -> float:
    """Twice the area over the outline, for strokes that run in every direction."""
    count: Any = torch.count_nonzero if isinstance(mask, Tensor) else np.count_nonzero
    outline = count(mask[1:] != mask[:-1]) + count(mask[:, 1:] != mask[:, :-1])
    return float(2 * count(mask) / (outline * np.pi / 4 + 1e-9))


def assign_lines(boxes: Sequence[Box]) -> list[int]:
    """A line number for each box, from 0 at the top. Lines may slope: each follows its latest words."""
    if not boxes:
        return []
    x0, y0, x1, y1 = np.array(boxes, float).T
    centre, height = (y0 + y1) / 2, y1 - y0
    by_height = np.argsort(height)
    typical = height[by_height][np.searchsorted((x1 - x0)[by_height].cumsum(), (x1 - x0).sum() / 2)]
    is_mark = height < 0.35 * typical  # dots and dashes say little about where a line runs
    line = np.zeros(len(boxes), int)
    levels: list[float] = []
    ends: list[float] = []
    for at in sorted(np.flatnonzero(~is_mark), key=lambda at: (x0[at], y0[at])):
        offsets = np.where(
            x0[at] - np.array(ends) < LINE_BREAK * typical, np.abs(np.array(levels) - centre[at]), np.inf
        )
        if levels and offsets.min() < 0.7 * typical:
            line[at] = offsets.argmin()
            levels[line[at]] += 0.4 * (centre[at] - levels[line[at]])
            ends[line[at]] = max(ends[line[at]], x1[at])
        else:
            line[at] = len(levels)
            levels.append(centre[at])
            ends.append(x1[at])
    for at in np.flatnonzero(is_mark):
        sideways = np.maximum(0, np.maximum(x0 - x1[at], x0[at] - x1))
        line[at] = line[np.where(is_mark, np.inf, np.hypot(sideways / 3, centre - centre[at])).argmin()]
    mean_level = np.bincount(line, centre) / np.bincount(line)
    return mean_level.argsort(kind="stable").argsort()[line].tolist()


def lines_of_boxes(boxes: Sequence[Box]) -> list[int]:
    """`assign_lines` for a user's boxes, which are mostly taller than wide if the page lies on its side."""
    x0, y0, x1, y1 = np.array(boxes).T
    sideways = (y1 - y0).sum() > 1.5 * (x1 - x0).sum() and np.ptp(y0 + y1) > 2 * np.median(y1 - y0)
    return assign_lines([box.transposed() for box in boxes] if sideways else boxes)

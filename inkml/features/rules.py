"""Printed rules and lines of microprint that run through a word's crop."""

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import dilate, erode
from inkml.features.tiles import CELL, Tiles

RULE_COVER, EDGE_COVER = 0.85, 0.55
LONG_RULE = 10  # cells: half the length from which a straight run is a rule
BYTE_SUM = 0x0101010101010101


def find_rules(dark: Tensor, tiles: Tiles) -> Tensor:
    """``[H, W]``: on or beside a rule, in either direction."""
    return _along_rows(dark, tiles) | _along_rows(dark.T.contiguous(), tiles.transposed()).T.contiguous()


def _counts(mask: Tensor) -> Tensor:
    """``[h, CELL, w]``: the pixels set in each row of each cell. One product adds up the eight bytes."""
    return ((mask.view(torch.int64) * BYTE_SUM) >> 56).to(torch.int32).unflatten(0, (-1, CELL))


def _along_rows(dark: Tensor, tiles: Tiles) -> Tensor:
    left, top, right, bottom = tiles.bounds[tiles.owner][:, None].unbind(-1)
    first, stop = left // CELL, (right - 1) // CELL + 1
    column, row = torch.arange(first.shape[2], device=dark.device), torch.arange(len(dark), device=dark.device)

    def at(image: Tensor, columns: Tensor) -> Tensor:
        return image.gather(2, columns.expand(-1, CELL, -1))

    def total(counts: Tensor, reach: int | None = None) -> Tensor:
        """Along the row, within the crop and within ``reach`` cells."""
        running = functional.pad(counts.cumsum(2, dtype=torch.int32), (1, 0))
        ends = (first, stop) if reach is None else ((column + d).clamp(first, stop) for d in (-reach, reach + 1))
        low, high = (at(running, end) for end in ends)
        return high - low

    joined = erode(dilate(dark, 1, 3), 0, 3) & tiles.inside
    cover, row = total(_counts(joined)) / (right - left), row.view(-1, CELL, 1)
    near = dilate(joined, 0, 1).unflatten(0, (-1, CELL))
    rules = (cover > RULE_COVER) & at(near, left) & at(near, right - 1)
    rules |= (cover > EDGE_COVER) & ((row == top) | (row == bottom - 1))  # the crop may hold only microprint's tips
    # A rule that slopes, or ends inside the crop.
    unbroken = (total(_counts(tiles.inside & ~dilate(dark, 1, 0)), LONG_RULE) == 0) & (row >= top) & (row < bottom)
    rules |= (total(unbroken.int(), LONG_RULE + 2) > 0) & (right - left > 2 * LONG_RULE * CELL)
    rules = dilate(rules.flatten(0, 1), 3, 0).view(rules.shape)

    # A tightly cropped "1" also runs from side to side, but it is short and it is most of the crop's ink.
    ink = _counts(dark)
    area, ruled, inked = tiles.totals(torch.stack([_counts(tiles.inside) * rules, ink * rules, ink]).sum(2).float()).T
    is_writing = ((tiles.bounds[:, 2] - tiles.bounds[:, 0]) ** 2 < 10 * area) & (ruled > 0.7 * inked)
    rules &= ~is_writing[tiles.owner][:, None]
    return (rules.flatten(0, 1).long() * BYTE_SUM).view(torch.bool)

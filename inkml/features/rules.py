"""Printed rules and lines of microprint that run through a word's crop.

The eight columns of a cell are counted at once, as the bytes of one int64.
"""

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.tiles import CELL, Tiles, by_cell, grown

RULE_COVER, EDGE_COVER = 0.85, 0.55
LONG_RULE = 10  # cells: half the length from which a straight run is a rule
BYTE_SUM = 0x0101010101010101  # a product with it adds up the bytes, or repeats a single one


def find_rules(dark: Tensor, tiles: Tiles) -> Tensor:
    """``[H, W]``: on or beside a rule, in either direction."""
    level = _along_columns(dark.T.contiguous(), tiles.transposed()).T.contiguous().view(torch.uint8)
    level = level.long().mul_(BYTE_SUM).view(torch.bool)
    return by_cell(level).bitwise_or_(_along_columns(dark, tiles)[:, None]).flatten(0, 1)


def _counts(mask: Tensor) -> Tensor:
    """``[h, W]`` bytes: the pixels set in each column of each cell."""
    return by_cell(mask.view(torch.int64)).sum(1).view(torch.uint8)


def _along_columns(dark: Tensor, tiles: Tiles) -> Tensor:
    """``[h, W]``, for each column of each cell."""
    top, bottom = tiles.bounds[:, 1], tiles.bounds[:, 3]
    ends = torch.stack([top, top + 1, (bottom - 2).clamp(min=0), bottom - 1])
    table = torch.cat([ends, torch.stack([top // CELL, (bottom - 1) // CELL + 1, bottom - top])])
    *end_rows, first, stop, height = table.gather(1, tiles.owner.view(1, -1).expand(7, -1)).view(7, *tiles.owner.shape)
    row = torch.arange(len(first), device=dark.device)[:, None]

    def total(counts: Tensor, reach: int | None = None) -> Tensor:
        """Down the column, within the crop and within ``reach`` cells. The sums must fit the type of ``counts``."""
        packed = counts.view(torch.int64).unflatten(1, (first.shape[1], -1))
        running = functional.pad(packed.cumsum(0), (0, 0, 0, 0, 1, 0))
        ends = (first, stop) if reach is None else ((row + d).clamp(first, stop) for d in (-reach, reach + 1))
        low, high = (running.gather(0, end[..., None].expand_as(packed)) for end in ends)
        return (high - low).flatten(1).view(counts.dtype)

    def in_cells(chosen: Tensor) -> Tensor:
        return (chosen * BYTE_SUM).view(torch.bool)

    beside, inside = grown(dark, 0, 1), _counts(tiles.inside)
    joined, within = grown(grown(beside, 3, 0), 3, 0, torch.minimum) & tiles.inside, inside.bool()
    cover = (total(_counts(joined).short()).view(*height.shape, CELL) / height[..., None].float()).flatten(1)
    top, second, last_but_one, last = (joined.view(torch.int64).gather(0, rows).view(torch.bool) for rows in end_rows)
    rules = (cover > RULE_COVER) & (top | second) & (last_but_one | last)
    # The crop may hold only microprint's tips.
    rules |= (cover > EDGE_COVER) & within & ~grown(within, 0, 1, torch.minimum)
    # A rule that slopes, or ends inside the crop.
    unbroken = within & ~total(_counts(tiles.inside & ~beside), LONG_RULE).bool()
    rules |= total(unbroken.view(torch.uint8), LONG_RULE + 2).bool() & in_cells(height > 2 * LONG_RULE * CELL)
    rules = grown(rules, 0, 3)

    # A tightly cropped "1" also runs from side to side, but it is short and it is most of the crop's ink.
    ink, on_rule = _counts(dark), rules.view(torch.uint8)
    counts = torch.stack([inside * on_rule, ink * on_rule, ink]).view(torch.int64)
    area, ruled, inked = tiles.totals((counts * BYTE_SUM >> 56).float()).T
    is_writing = ((bottom - ends[0]) ** 2 < 10 * area) & (ruled > 0.7 * inked)
    return rules & in_cells(~is_writing[tiles.owner])

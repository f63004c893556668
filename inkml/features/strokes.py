"""Pen strokes, apart from the paper and the printed rules under them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import as_float, resize
from inkml.features.rules import find_rules
from inkml.features.tiles import CELL, GUTTER, Tiles, by_cell, cell_sums, combined, grown, over_cells

LUMA = (0.299, 0.587, 0.114)
MIN_DARKNESS = 0.2  # of a stroke's core; paper patterns and show-through stay below it
PAPER_REACH = 3  # cells


@dataclass(frozen=True)
class Strokes:
    """Of one word, or of all the tiles."""

    paper: Tensor  # [3, H, W]
    absorption: Tensor  # [3, H, W]: the share of the local paper's light that is missing
    darkness: Tensor  # [H, W]: the luma of that
    peak: Tensor  # [H, W]: the greatest darkness within two pixels
    mask: Tensor  # [H, W]: pen ink
    clear: Tensor  # [H, W]: away from printed rules, and from strokes that are not the word's own


def luma(rgb: Tensor) -> Tensor:
    """``[3, ...]`` to ``[...]``."""
    return (rgb[0] * LUMA[0]).add_(rgb[1], alpha=LUMA[1]).add_(rgb[2], alpha=LUMA[2])


def within_strokes(darkness: Tensor, peak: Tensor, floor: float) -> Tensor:
    """Deeper than 40% of the ``peak`` nearby, where that is above ``floor``."""
    # A CPU compares faster into floats than into booleans.
    return functional.threshold(peak, floor, math.inf).mul_(0.4).lt_(darkness).bool()


def find_strokes(tiles: Tiles) -> Strokes:
    rgb = tiles.rgb.to(torch.float32, copy=True)
    paper = local_paper(rgb, tiles)
    absorption = torch.addcdiv(as_float(tiles.inside), rgb, paper, value=-1, out=rgb)  # the gutters are black
    darkness = luma(absorption)
    peak = grown(darkness, 2, 2)
    dark = within_strokes(darkness, peak, MIN_DARKNESS)
    clear = tiles.inside & ~find_rules(dark, tiles)
    dark &= clear
    # Faint marks count only where the crop holds nothing stronger.
    strong, count = tiles.quantile(peak[::2, ::2].contiguous().mul_(255), dark[::2, ::2], 0.8)
    floor = (0.4 / 255 * strong).where(count > 1, MIN_DARKNESS)
    dark &= (by_cell(peak) - over_cells(floor[tiles.owner])).relu_().bool().flatten(0, 1)
    clear &= ~grown(dark & ~tiles.pieces.bool(), 1, 1)
    return Strokes(paper, absorption, darkness, peak, dark & clear, clear)


def local_paper(rgb: Tensor, tiles: Tiles) -> Tensor:
    """The paper's colour at each pixel, filled in under the strokes from the paper around them in the same crop."""
    grey = luma(rgb)
    level = tiles.quantile(grey[::4, ::4], tiles.inside[::4, ::4], 0.6)[0].float()[tiles.owner]
    level = level.minimum(_brightest_nearby(grey, tiles.owner))  # so that a shadow over part of a word is no mark
    marked = by_cell(grey).lt_(over_cells(0.78 * level)).bool().flatten(0, 1) & tiles.inside
    bare = as_float(tiles.inside & ~grown(marked, 2, 2))
    cells = torch.stack([*(cell_sums(torch.mul(plane, bare, out=grey)) for plane in rgb), cell_sums(bare)])
    # Where a crop has no bare paper at all, its brighter pixels stand in.
    cells += 1e-4 * torch.cat([level.expand(3, -1, -1), torch.ones_like(level)[None]])
    sums = tiles.totals(torch.cat([cells, torch.ones_like(level)[None]]))
    smooth = _blurred_within(cells, tiles.owner) + 0.02 * (sums[:, :4] / sums[:, 4:]).T[:, tiles.owner]
    return resize((smooth[:3] / smooth[3]).clamp_(min=1), *grey.shape)


def _down(cells: Tensor, reach: int) -> Tensor:
    """``[*, h, w]`` as ``[*, 2 * reach + 1, h, w]``, shifted by each number of rows."""
    return functional.pad(cells, (0, 0, reach, reach), value=-1).unfold(-2, cells.shape[-2], 1).mT


def _across(cells: Tensor, reach: int) -> Tensor:
    return functional.pad(cells, (reach, reach), value=-1).unfold(-1, cells.shape[-1], 1).transpose(-2, -3)


def _brightest_nearby(grey: Tensor, owner: Tensor) -> Tensor:
    """For each cell, within it and the cells of its tile that touch it."""
    cells = by_cell(grey).amax(1).unflatten(1, (-1, CELL)).amax(2)
    for shifted in (_down, _across):
        cells = (shifted(cells, 1) * (shifted(owner, 1) == owner)).amax(0)
    return cells


def _blurred_within(cells: Tensor, owner: Tensor) -> Tensor:
    """A Gaussian blur of one cell's width that takes nothing from other tiles."""
    steps = torch.arange(-PAPER_REACH, PAPER_REACH + 1, device=cells.device)[:, None, None]
    taps = steps.square().mul(-0.5).exp_() / math.sqrt(math.tau)
    for shifted in (_down, _across):
        weights = as_float((shifted(owner, PAPER_REACH) == owner).contiguous()).mul_(taps)
        cells = (weights * shifted(cells, PAPER_REACH)).sum(1)
    return cells


def stroke_widths(strokes: Strokes, tiles: Tiles) -> Tensor:
    """``[tiles]``: the mean width in pixels at half the stroke's depth, as twice the area over the outline."""
    step = strokes.peak.shape[1]
    peak = combined(strokes.peak, (4, 4 * step))  # those two pixels to either side make the one within four
    cover = torch.div(strokes.darkness, peak.clamp_(min=MIN_DARKNESS), out=peak).mul_(4).sub_(1.5).clamp_(0, 1)
    down, across = (cover.roll(1, dim).sub_(cover) for dim in (0, 1))
    outline = down.square_().addcmul_(across, across).add_(1e-12).sqrt_()  # the root of 0 is slow on a CPU
    near = as_float(grown(strokes.mask, 2, 2) & strokes.clear)
    area, length = tiles.totals(torch.stack([cell_sums(each.mul_(near)) for each in (cover, outline)]))[:-1].T
    return 2 * area / length.clamp(min=1)


def paper_statistics(strokes: Strokes, tiles: Tiles) -> Tensor:
    """``[tiles, 4]``: the paper's mean colour, and its roughness. On patterned paper the ink's colour is uncertain."""
    bare = as_float((~grown(strokes.mask, 2, 2) & strokes.clear)[::2, ::2])
    rough = strokes.absorption[:, ::2].abs().amax(0).clamp_(max=0.2)[:, ::2]
    cells = cell_sums(torch.stack([rough * bare, bare]), CELL // 2)
    colour, inside = (each[..., GUTTER::CELL, GUTTER::CELL] for each in (strokes.paper, tiles.inside[None]))
    sums = tiles.totals(torch.cat([colour * inside, cells, inside]))[:-1]
    return torch.cat([sums[:, :3] / sums[:, 5:], sums[:, 3:4] / sums[:, 4:5].clamp(min=1)], 1)

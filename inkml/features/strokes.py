"""A word's pen strokes, apart from the paper and the printed rules under them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import blur, dilate, erode, resize

LUMA = (0.299, 0.587, 0.114)
MIN_DARKNESS = 0.2  # of a stroke's core; paper patterns and show-through stay below it
PAPER_CELL = 8
RULE_COVER = 0.85
LONG_RULE = 80  # half the length from which a straight run is a rule


@dataclass(frozen=True)
class Strokes:
    paper: Tensor  # [3, H, W]
    absorption: Tensor  # [3, H, W]: the share of the local paper's light that is missing
    darkness: Tensor  # [H, W]: the luma of that
    mask: Tensor  # [H, W]: pen ink
    clear: Tensor  # [H, W]: away from printed rules

    def only(self, allowed: Tensor) -> "Strokes":
        """Without the strokes outside ``allowed``, nor the pixels that they tint."""
        clear = self.clear & ~dilate(self.mask & ~allowed, 1)
        return replace(self, mask=self.mask & clear, clear=clear)

    @property
    def width(self) -> float:
        """Mean stroke width in pixels at half the stroke's depth: twice the area over the outline."""
        depth = self.darkness / dilate(self.darkness, 4).clamp(min=MIN_DARKNESS)
        cover = ((depth - 0.5) * 4 + 0.5).clamp(0, 1)
        near = dilate(self.mask, 2) & self.clear
        outline = torch.hypot(cover.diff(dim=0)[:, 1:], cover.diff(dim=1)[1:])[near[1:, 1:]].sum()
        return float(2 * cover[near].sum() / outline.clamp(min=1))


def luma(rgb: Tensor) -> Tensor:
    """``[3, ...]`` to ``[...]``."""
    return (rgb[0] * LUMA[0]).add_(rgb[1], alpha=LUMA[1]).add_(rgb[2], alpha=LUMA[2])


def find_strokes(crop: Tensor) -> Strokes:
    """Separate the strokes of a ``[3, H, W]`` crop on a 0-255 scale."""
    paper = local_paper(crop)
    absorption = 1 - crop / paper.clamp(min=1)
    darkness = luma(absorption)
    peak = dilate(darkness, 2)
    dark = (darkness > 0.4 * peak) & (peak > MIN_DARKNESS)
    clear = ~(_rules(dark) | _rules(dark.T).T)
    # Faint marks count only where the crop holds nothing stronger.
    strong = peak[dark & clear]
    floor = 0.4 * strong.kthvalue(1 + len(strong) * 4 // 5).values if len(strong) > 4 else MIN_DARKNESS
    return Strokes(paper, absorption, darkness, dark & clear & (peak > floor), clear)


def local_paper(crop: Tensor) -> Tensor:
    """The paper's colour at each pixel, filled in under the strokes from the paper around them."""
    grey = luma(crop)
    sample = grey[::2, ::2].flatten()
    level = sample.kthvalue(1 + len(sample) * 3 // 5).values
    bare = (~dilate(grey < 0.78 * level, 2)).to(crop.dtype) + 1e-4 * (grey >= level)
    cells = functional.avg_pool2d(torch.cat([crop * bare, bare[None]]), PAPER_CELL, ceil_mode=True)
    smooth = blur(cells, 1.0) + 0.02 * cells.mean((1, 2), keepdim=True)
    return resize(smooth[:3] / smooth[3].clamp(min=1e-12), *grey.shape)


def _rules(dark: Tensor) -> Tensor:
    """Printed rules and lines of microprint that run along the rows."""
    joined = erode(dilate(dark, 1, 3), 0, 3)
    cover = joined.float().mean(1, keepdim=True)
    rows = (cover > RULE_COVER) & joined[:, :2].any(1, keepdim=True) & joined[:, -2:].any(1, keepdim=True)
    for edge in (0, -1):  # the crop may hold only the tips of the microprint
        rows[edge] |= cover[edge] > 0.55
    rules = rows.expand_as(dark)
    if dark.shape[1] > 2 * LONG_RULE:  # a rule that slopes, or ends inside the crop
        rules = rules | dilate(erode(dilate(dark, 1, 0), 0, LONG_RULE), 0, LONG_RULE + 8)
    rules = dilate(rules, 3, 0)
    # A tightly cropped "1" also runs from side to side, but it is short and it is most of the crop's ink.
    is_writing = (dark.shape[1] < 10 * rules.any(1).sum()) & ((dark & rules).sum() > 0.7 * dark.sum())
    return rules & ~is_writing

"""A crop around one word."""

from functools import cached_property

import cv2
import numpy as np
import torch

from inkml.features.filters import resize
from inkml.features.pixel_features import PixelSample, pixel_features
from inkml.features.strokes import Strokes, find_strokes, luma
from inkml.ops.devices import upload
from inkml.records import Box

WIDEST_STROKE = 5.6
PART_MARGIN = 3


class Word:
    """``rgb`` is ``[3, H, W]`` on a 0-255 scale. Strokes outside an ``allowed`` mask belong to something else."""

    def __init__(self, rgb: torch.Tensor, allowed: torch.Tensor | None = None) -> None:
        self.rgb, self.allowed = rgb, allowed
        self._halves: dict[int, Word] = {}

    @classmethod
    def of(cls, pixels: np.ndarray, device: torch.device | str = "cpu", allowed: torch.Tensor | None = None) -> "Word":
        """From ``[H, W, 3]``."""
        return cls(upload(torch.from_numpy(np.array(pixels.transpose(2, 0, 1), order="C")), device).float(), allowed)

    @cached_property
    def strokes(self) -> Strokes:
        strokes = find_strokes(self.rgb)
        return strokes if self.allowed is None else strokes.only(self.allowed)

    def part(self, chosen: torch.Tensor) -> tuple[Box, "Word"]:
        """The strokes under an ``[H, W]`` mask and the box around them, with the word's own paper and scale."""
        x, y, width, height = cv2.boundingRect(chosen.byte().cpu().numpy())
        box = Box(x, y, x + width, y + height).grown(PART_MARGIN, chosen.shape)
        allowed = chosen[box.slices]
        part = Word(self.rgb[:, *box.slices], allowed)
        part.strokes = Strokes(*(each[..., *box.slices] for each in vars(self.strokes).values())).only(allowed)
        part.stroke_width = self.stroke_width
        return box, part

    @cached_property
    def sample(self) -> PixelSample:
        return pixel_features(self.strokes)

    @cached_property
    def ink_pixels(self) -> int:
        return int(self.strokes.mask.sum())

    @cached_property
    def stroke_width(self) -> float:
        return self.strokes.width if self.ink_pixels else 0.0

    @cached_property
    def paper_level(self) -> float:
        return float(luma(self.strokes.paper[:, ::4, ::4]).median().clamp(min=1))

    def halved(self, times: int) -> "Word":
        if times == 0:
            return self
        if times not in self._halves:
            height, width = (max(1, size >> times) for size in self.rgb.shape[1:])
            allowed = None if self.allowed is None else resize(self.allowed[None].float(), height, width)[0] > 0.3
            self._halves[times] = Word(resize(self.rgb, height, width), allowed)
        return self._halves[times]


def halvings(stroke_width: torch.Tensor) -> torch.Tensor:
    """How often to halve a scan so that its strokes are about as wide as at 300 dpi."""
    return (stroke_width / WIDEST_STROKE).clamp(min=1).log2().ceil().long()

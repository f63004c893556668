"""A crop around one word."""

from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from inkml.features.strokes import Strokes, find_strokes, stroke_widths
from inkml.features.tiles import Canvas, Tiles
from inkml.ops.devices import upload
from inkml.records import Box

WIDEST_STROKE = 5.6
PART_MARGIN = 3


class Word:
    """``pixels`` is ``[H, W, 3]`` on a 0-255 scale, on the host; tensors are made on ``device`` when first used.

    ``pieces`` numbers the word's own strokes from 1, with a rim. Strokes where it is 0 belong to something else.
    """

    def __init__(
        self, pixels: np.ndarray, device: torch.device | str = "cpu", pieces: np.ndarray | None = None
    ) -> None:
        self.pixels, self.device, self.pieces = pixels, torch.device(device), pieces

    @classmethod
    def of(cls, pixels: np.ndarray, device: torch.device | str = "cpu", allowed: np.ndarray | None = None) -> Word:
        """With the strokes under an ``allowed`` mask as its one piece."""
        return cls(pixels, device, None if allowed is None else (np.asarray(allowed) > 0).view(np.uint8))

    @cached_property
    def rgb(self) -> Tensor:
        """``[3, H, W]`` floats."""
        return upload(torch.from_numpy(np.array(self.pixels.transpose(2, 0, 1), order="C")), self.device).float()

    @cached_property
    def _alone(self) -> tuple[Strokes, Tiles]:
        tiles = Tiles.of(Canvas.of([self.pixels], [self.pieces]), self.device)
        return find_strokes(tiles), tiles

    @cached_property
    def strokes(self) -> Strokes:
        strokes, tiles = self._alone
        return Strokes(*(each[..., *tiles.boxes[0].slices].contiguous() for each in vars(strokes).values()))

    @cached_property
    def ink_pixels(self) -> int:
        return int(self.strokes.mask.sum())

    @cached_property
    def stroke_width(self) -> float:
        return float(stroke_widths(*self._alone))

    def part(self, chosen: np.ndarray) -> Word:
        """The strokes under an ``[H, W]`` mask, cropped to them."""
        chosen = chosen if self.pieces is None else chosen & (self.pieces > 0)
        x, y, width, height = cv2.boundingRect(chosen.astype(np.uint8))
        box = Box(x, y, x + width, y + height).grown(PART_MARGIN, chosen.shape)
        return Word.of(self.pixels[box.slices], self.device, chosen[box.slices])

    def halved(self, times: int) -> Word:
        if times == 0:
            return self
        size = [max(1, side >> times) for side in self.pixels.shape[1::-1]]
        pixels = self.pixels if self.pixels.dtype == np.uint8 else self.pixels.astype(np.float32)
        pieces = None if self.pieces is None else cv2.resize(self.pieces, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Word(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), self.device, pieces)


def halvings(stroke_width: Tensor) -> Tensor:
    """How often to halve a scan so that its strokes are about as wide as at 300 dpi."""
    return (stroke_width / WIDEST_STROKE).clamp(min=1).log2().ceil().long()

"""Many crops side by side in one tensor, so that each filter runs once for all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from inkml.features.filters import planes_of
from inkml.ops.devices import upload
from inkml.ops.segments import Segments
from inkml.records import Box

CELL = 8
# Half a cell around each crop: no filter reaches the next crop, nor does interpolating between cells.
GUTTER = CELL // 2
LEVELS = 256


def segment_sums(values: Tensor, rows: np.ndarray, lengths: np.ndarray) -> Tensor:
    """Sums of consecutive runs of ``values[rows]``. Unlike ``index_add``, it adds in one order on every device.

    >>> segment_sums(torch.tensor([[1.0], [2.0], [4.0]]), np.array([0, 1, 1, 2]), np.array([2, 2])).flatten()
    tensor([3., 6.])
    """
    return Segments.of_runs(torch.tensor(rows), torch.tensor(lengths), values.device).sum(values)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """
    >>> ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def by_cell(image: Tensor, side: int = CELL) -> Tensor:
    """``[*, H, W]`` as ``[*, H / side, side, W]``, against which `over_cells` broadcasts."""
    return image.unflatten(-2, (-1, side))


def over_cells(values: Tensor, side: int = CELL) -> Tensor:
    """One value a cell, ``[h, w]``, as ``[h, 1, w * side]``."""
    return values[..., None].expand(-1, -1, side).flatten(1)[:, None]


def cell_sums(image: Tensor, side: int = CELL) -> Tensor:
    return by_cell(image, side).sum(-2).unflatten(-1, (-1, side)).sum(-1)


@dataclass(frozen=True)
class Tiles:
    """A tile is a crop with its gutter, in whole cells. Spare cells belong to one more, empty tile."""

    rgb: Tensor  # [3, H, W] on a 0-255 scale
    pieces: Tensor  # [H, W] uint8: each crop's own piece numbers from 1, and 0 on what is not its writing
    inside: Tensor  # [H, W]: within a crop
    owner: Tensor  # [H / CELL, W / CELL]
    bounds: Tensor  # [tiles + 1, 4]: each crop's x0, y0, x1, y1
    boxes: Sequence[Box]  # the same, on the host
    cells: np.ndarray  # the flat cells, tile by tile
    cell_counts: np.ndarray

    @classmethod
    def of(cls, crops: Sequence[np.ndarray], pieces: Sequence[np.ndarray | None], device: torch.device) -> "Tiles":
        """From ``[H, W, 3]`` crops, each with an ``[H, W]`` map of its pieces, or None if it is all one."""
        sizes = np.array([crop.shape[:2] for crop in crops])
        spans = -(-(sizes + 2 * GUTTER) // CELL)
        corners = _shelved(spans)
        # One spare cell all round lets a patch be read around any pixel.
        owner = np.full((corners + spans).max(0) + 1, len(crops), np.int32)
        shape = (CELL * owner.shape[0], CELL * owner.shape[1])
        rgb = np.zeros((*shape, 3), np.uint8 if all(crop.dtype == np.uint8 for crop in crops) else np.float32)
        masks, boxes = np.zeros((2, *shape), np.uint8), []
        for number, ((row, column), (rows, columns)) in enumerate(zip(corners.tolist(), spans.tolist(), strict=True)):
            crop, own, x, y = crops[number], pieces[number], CELL * column + GUTTER, CELL * row + GUTTER
            boxes.append(box := Box(x, y, x + crop.shape[1], y + crop.shape[0]))
            owner[row : row + rows, column : column + columns] = number
            rgb[box.slices], masks[0][box.slices], masks[1][box.slices] = crop, 1 if own is None else own, 1
        layers, owners, bounds = (
            upload(torch.from_numpy(each), device) for each in (masks, owner, np.array([*boxes, (0, 0, 1, 1)]))
        )
        planes = planes_of(rgb, device).float()
        order, counts = owner.argsort(None, kind="stable"), np.bincount(owner.ravel())
        return cls(planes, layers[0], layers[1].bool(), owners.long(), bounds, boxes, order, counts)

    def transposed(self) -> "Tiles":
        """Only the geometry."""
        rows, columns = np.divmod(self.cells, self.owner.shape[1])
        return replace(
            self,
            inside=self.inside.T.contiguous(),
            owner=self.owner.T.contiguous(),
            bounds=self.bounds.view(-1, 2, 2).flip(2).flatten(1),
            cells=columns * self.owner.shape[0] + rows,
        )

    def totals(self, cells: Tensor) -> Tensor:
        """``[K, h, w]`` values, one a cell, to ``[tiles + 1, K]`` sums."""
        return segment_sums(cells.flatten(1).T, self.cells, self.cell_counts)

    def quantile(self, levels: Tensor, chosen: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Each tile's quantile of the chosen ``levels``, 0 to 255, and their count. Both images may be thinned out."""
        side = len(levels) // len(self.owner)
        bins = by_cell(levels.contiguous().round().clamp_(0, LEVELS - 1).long(), side) + over_cells(
            self.owner * LEVELS, side
        )
        # Sums of integers are exact in any order.
        counts = torch.zeros(len(self.bounds) * LEVELS, dtype=torch.int32, device=levels.device)
        running = counts.scatter_add_(0, bins.flatten(), chosen.int().flatten()).view(-1, LEVELS).cumsum(1)
        return (running <= share * running[:, -1:]).sum(1), running[:, -1]


def _shelved(spans: np.ndarray) -> np.ndarray:
    """The top left cell of each of ``[tiles, 2]`` heights and widths, on shelves from the tallest down."""
    width = max(spans[:, 1].max(), math.isqrt(2 * spans.prod(1).sum()))
    corners, order = np.zeros_like(spans), np.argsort(-spans[:, 0], kind="stable")
    shelves, bottom = [[1, 1]], 1 + spans[order[0], 0]
    for at, (rows, columns) in zip(order.tolist(), spans[order].tolist(), strict=True):
        shelf = next((each for each in shelves if each[1] + columns <= 1 + width), None)
        if shelf is None:
            shelves.append(shelf := [bottom, 1])
            bottom += rows
        corners[at] = shelf
        shelf[1] += columns
    return corners

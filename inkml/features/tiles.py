"""Many crops side by side in one tensor, so that each filter runs once for all of them."""

import math
from collections.abc import Callable, Sequence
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
STEPS = ((), (1, 1), (1, 2, 1), (1, 2, 3))  # the shifts that reach 0 to 3 pixels each way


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


def combined(image: Tensor, shifts: Sequence[int], combine: Callable[..., Tensor] = torch.maximum) -> Tensor:
    """Combine each pixel of the flattened ``[H, W]`` with the one each shift on, in turn, and centre the result.

    Rows run into each other and the ends are 0. Only spare cells see that, and it halves the operations.
    """
    flat, out, margin = image.flatten(), image.new_empty(image.numel()), sum(shifts) // 2
    *others, last = shifts
    for shift in others:
        flat = combine(flat[:-shift], flat[shift:])
    combine(flat[:-last], flat[last:], out=out[margin:-margin])
    out.as_strided((2, margin), (len(out) - margin, 1)).zero_()
    return out.view(image.shape)


def grown(image: Tensor, rows: int, columns: int, combine: Callable[..., Tensor] = torch.maximum) -> Tensor:
    """`dilate` for tiles, by up to three pixels."""
    return combined(image, [*(image.shape[1] * each for each in STEPS[rows]), *STEPS[columns]], combine)


@dataclass(frozen=True)
class Canvas:
    """Crops packed on the host. The fields are those of `Tiles`."""

    rgb: np.ndarray
    masks: np.ndarray  # [2, H, W]: pieces, and inside
    owner: np.ndarray
    cells: np.ndarray
    boxes: Sequence[Box]

    @classmethod
    def of(cls, crops: Sequence[np.ndarray], pieces: Sequence[np.ndarray | None]) -> Canvas:
        """From ``[H, W, 3]`` crops, each with an ``[H, W]`` map of its pieces, or None if it is all one."""
        sizes = np.array([crop.shape[:2] for crop in crops])
        spans = -(-(sizes + 2 * GUTTER) // CELL)
        corners = _packed(spans)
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
        return cls(planes_of(rgb), masks, owner, owner.argsort(None, kind="stable"), boxes)


@dataclass(frozen=True)
class Tiles:
    """A tile is a crop with its gutter, in whole cells. Spare cells belong to one more, empty tile."""

    rgb: Tensor  # [3, H, W] on a 0-255 scale, in bytes if the crops are
    pieces: Tensor  # [H, W] uint8: each crop's own piece numbers from 1, and 0 on what is not its writing
    inside: Tensor  # [H, W]: within a crop
    owner: Tensor  # [H / CELL, W / CELL]
    bounds: Tensor  # [tiles + 1, 4]: each crop's x0, y0, x1, y1
    boxes: Sequence[Box]  # the same, on the host
    cells: Segments  # the flat cells, tile by tile

    @classmethod
    def of(cls, canvas: Canvas, device: torch.device) -> Tiles:
        arrays = canvas.rgb, canvas.masks, canvas.owner, np.array([*canvas.boxes, (0, 0, 1, 1)])
        rgb, masks, owner, bounds = (upload(torch.from_numpy(each), device) for each in arrays)
        # CUDA adds a tile's cells one after another. The spare ones are many and all alike, so one stands for them.
        counts = np.append(np.bincount(canvas.owner.ravel())[:-1], 1)
        cells = Segments.of_runs(torch.from_numpy(canvas.cells[: counts.sum()]), torch.from_numpy(counts), device)
        return cls(rgb, masks[0], masks[1].bool(), owner.long(), bounds, canvas.boxes, cells)

    def transposed(self) -> Tiles:
        """Only the geometry."""
        places = torch.arange(self.owner.numel(), device=self.owner.device).view(self.owner.T.shape).T
        return replace(
            self,
            inside=self.inside.T.contiguous(),
            owner=self.owner.T.contiguous(),
            bounds=self.bounds.view(-1, 2, 2).flip(2).flatten(1),
            cells=self.cells._replace(order=places.flatten().index_select(0, self.cells.order)),
        )

    def totals(self, cells: Tensor) -> Tensor:
        """``[K, h, w]`` values, one a cell, to ``[tiles + 1, K]`` sums."""
        return self.cells.sum(cells.flatten(1).T)

    def quantile(self, levels: Tensor, chosen: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Each tile's quantile of the chosen ``levels``, 0 to 255, and their count. Both images may be thinned out."""
        side = len(levels) // len(self.owner)
        bins = by_cell(levels.contiguous().round().clamp_(0, LEVELS - 1).long(), side)
        bins += over_cells(self.owner * LEVELS, side)
        # Sums of integers are exact in any order.
        counts = torch.zeros(len(self.bounds) * LEVELS, dtype=torch.int32, device=levels.device)
        counts.scatter_add_(0, bins.flatten(), chosen.view(torch.uint8).int().flatten())
        running = counts.view(-1, LEVELS).cumsum(1)
        return (running <= share * running[:, -1:]).sum(1), running[:, -1]


def _packed(spans: np.ndarray) -> np.ndarray:
    """The top left cell of each of ``[tiles, 2]`` heights and widths, on the tightest of a few sets of shelves."""
    length, order = int(spans[:, 1].sum()), np.argsort(-spans[:, 0], kind="stable")
    fewest, ordered = max(1, length // math.isqrt(6 * spans.prod(1).sum())), spans[order]
    widths = {max(int(spans[:, 1].max()), math.ceil(1.04 * length / count)) for count in range(fewest, fewest + 5)}
    tried = (_shelved(ordered.tolist(), width) for width in sorted(widths))
    return min(tried, key=lambda corners: (corners + ordered + 1).max(0).prod())[order.argsort()]


def _shelved(spans: list[list[int]], width: int) -> np.ndarray:
    """Each goes on the first shelf with room, or starts a new one. The tallest come first."""
    shelves: list[list[int]] = []
    corners, bottom = [], 1
    for rows, columns in spans:
        shelf = next((each for each in shelves if each[1] + columns <= 1 + width), None)
        if shelf is None:
            shelves.append(shelf := [bottom, 1])
            bottom += rows
        corners.append(tuple(shelf))
        shelf[1] += columns
    return np.array(corners)

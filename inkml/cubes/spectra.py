"""The describe step: a cube's ink pixels and their spectra."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.bands import faulty_bands, missing_values
from inkml.cubes.marks import PAPER_CELL, STRIP_VALUES, MarkedCube, read_cube, strips
from inkml.features.filters import blur, dilate
from inkml.io.page import Page
from inkml.ops.devices import upload
from inkml.settings import Cube
from inkml.writing.lines import mask_stroke_width


@dataclass(frozen=True)
class InkPixels:
    """Pixels in column order. ``spectra`` is ``[N, bands]``, relative to the paper wherever that was recorded.

    Only the spectra are on the device. Places and labels stay on the host, which so never has to wait for them.
    """

    x: Tensor
    y: Tensor
    spectra: Tensor
    shape: tuple[int, int]
    bands: np.ndarray | None = None  # which of the cube's bands the spectra hold

    def __len__(self) -> int:
        return len(self.x)

    def at(self, image: np.ndarray) -> Tensor:
        """``[N]`` values of an ``[H, W]`` image."""
        return torch.from_numpy(image[self.y.numpy(), self.x.numpy()])

    def spectra_of(self, rows: Tensor) -> Tensor:
        return self.spectra.index_select(0, upload(rows, self.spectra.device))

    def take(self, chosen: Tensor) -> InkPixels:
        rows = torch.arange(len(self))[chosen]
        return replace(self, x=self.x[rows], y=self.y[rows], spectra=self.spectra_of(rows))

    def take_in_place(self, chosen: Tensor, columns: Tensor | None = None) -> InkPixels:
        """`take`, but with no second copy of the spectra, which may be a good part of the cube. It spoils ``self``."""
        rows, step = chosen.nonzero()[:, 0], STRIP_VALUES // self.spectra.shape[1]
        if len(rows) == len(self) and columns is None:
            return self
        width = self.spectra.shape[1] if columns is None else len(columns)
        kept = self.spectra.reshape(-1)[: len(rows) * width].view(len(rows), width)
        for source, target in zip(rows.split(step), kept.split(step), strict=True):
            part = self.spectra_of(source)
            target.copy_(part if columns is None else part.index_select(1, upload(columns, part.device)))
        bands = self.bands if columns is None or self.bands is None else self.bands[columns.numpy()]
        return replace(self, x=self.x[rows], y=self.y[rows], spectra=kept, bands=bands)

    def with_bands(self, bands: np.ndarray) -> InkPixels:
        """Only those of its bands, in place."""
        assert self.bands is not None
        return self.take_in_place(torch.ones(len(self)), torch.from_numpy(np.flatnonzero(np.isin(self.bands, bands))))

    def paint(self, values: Tensor, background: int = 0) -> Tensor:
        return values.new_full(self.shape, background).index_put_((self.y, self.x), values)

    @cached_property
    def mask(self) -> Tensor:
        return self.paint(torch.ones_like(self.x, dtype=torch.bool))

    @cached_property
    def stroke_width(self) -> float:
        return mask_stroke_width(self.mask)


def find_ink_pixels(page: Page, settings: Cube, device: torch.device, mask: np.ndarray | None = None) -> InkPixels:
    """The spectra of every mark, or of what was recorded under ``mask``."""
    cube = read_cube(page, settings, device)
    return read_spectra(cube, cube.marks if mask is None else mask & cube.recorded.cpu().numpy())


def read_spectra(cube: MarkedCube, writing: np.ndarray, others: np.ndarray | None = None) -> InkPixels:
    """The pixels under both masks, less the bands that fail on much of ``writing`` and the pixels that still fail."""
    device, bands, mask = cube.recorded.device, cube.bands, writing if others is None else writing | others
    # The spectra may be a good part of the cube, so they are written once, straight into column order.
    y, x = map(torch.from_numpy, mask.nonzero())
    order = x.argsort(stable=True)
    places = order.argsort()
    values = torch.empty(len(x), len(bands.usable), device=device)
    cells = None
    if not cube.paper_is_zero:
        bare = cube.recorded & ~dilate(upload(torch.from_numpy(cube.marks | mask), device), 2)
        cells = values.new_empty(*(-(-side // PAPER_CELL) for side in mask.shape), 2, len(bands.usable))
    for rows, strip, missing in strips(cube.page, bands, device):
        own = slice(*y.numpy().searchsorted([rows.start, rows.stop]))
        within, place = upload(torch.stack([(y[own] - rows.start) * mask.shape[1] + x[own], places[own]]), device)
        spectra = strip.flatten(0, 1).index_select(0, within)
        if missing is not None:
            spectra.masked_fill_(missing.flatten(0, 1).index_select(0, within), torch.nan)
        saturated = cube.page.pixels[y[own].numpy(), x[own].numpy()] >= bands.ceiling
        if saturated.any():
            spectra.masked_fill_(upload(torch.from_numpy(saturated[:, bands.usable]), device), torch.nan)
        values.index_copy_(0, place, spectra)
        if cells is not None:
            paper = bare[rows, :, None].float() if missing is None else (bare[rows, :, None] & ~missing).float()
            for side, each in enumerate((strip.mul_(paper), paper)):
                pooled = functional.avg_pool2d(each.permute(2, 0, 1)[None], PAPER_CELL, ceil_mode=True)[0]
                cells[rows.start // PAPER_CELL : rows.stop // PAPER_CELL, :, side] = pooled.permute(1, 2, 0)
    ink = InkPixels(x[order], y[order], values, (mask.shape[0], mask.shape[1]), bands.usable)
    if not len(ink):
        return ink
    faults = None if values.all() & values.sum().isfinite() else missing_values(values)
    if cells is not None:
        _divide_by_paper(ink, cells)
    if faults is None:
        return ink
    faulty = faulty_bands(faults & upload(ink.at(writing), device)[:, None])
    sound, faulty = ~faults.logical_and_(~faulty).any(1).cpu(), faulty.cpu()
    return ink.take_in_place(sound, (~faulty).nonzero()[:, 0] if faulty.any() else None)


def _divide_by_paper(ink: InkPixels, cells: Tensor) -> None:
    """``cells`` is ``[h, w, 2, bands]``: the sum over each cell's bare paper, and the amount of that paper."""
    cell = upload(ink.y // PAPER_CELL * cells.shape[1] + ink.x // PAPER_CELL, cells.device)
    floor = 1e-6 * cells[:, :, 0].max()
    step = max(1, STRIP_VALUES // max(len(ink), 2 * cells.shape[0] * cells.shape[1]))
    for spectra, planes in zip(ink.spectra.split(step, 1), cells.permute(2, 3, 0, 1).split(step, 1), strict=True):
        total, amount = blur(planes.contiguous(), 2.0) + 1e-3 * planes.mean((2, 3), keepdim=True)
        paper = (total / amount).clamp_(min=floor).nan_to_num_(1)  # a page may have no bare paper at all
        spectra /= paper.flatten(1).T.contiguous().index_select(0, cell)

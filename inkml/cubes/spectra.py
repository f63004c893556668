"""A cube's ink pixels and their spectra."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.binarise import sauvola
from inkml.features.filters import blur, dilate, erode
from inkml.io.page import Page
from inkml.records import InputError
from inkml.settings import Cube
from inkml.writing.lines import components, mask_stroke_width

PAPER_CELL = 8
STRIP_VALUES = 1 << 22
SMALLEST_MARK = 4


class Search(NamedTuple):
    """What the search for handwriting made of a raw cube's marks. Both are ``[H, W]``."""

    chance: Tensor
    rejected: Tensor


@dataclass(frozen=True)
class InkPixels:
    """Pixels in column order. ``spectra`` is ``[N, bands]``, relative to the paper wherever that was recorded."""

    x: Tensor
    y: Tensor
    spectra: Tensor
    shape: tuple[int, int]
    bands: np.ndarray | None = None  # which of the cube's bands the spectra hold
    search: Search | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, chosen: Tensor) -> "InkPixels":
        return replace(self, x=self.x[chosen], y=self.y[chosen], spectra=self.spectra[chosen])

    def take_in_place(self, chosen: Tensor) -> "InkPixels":
        """`take`, but with no second copy of the spectra, which may be a good part of the cube. It spoils ``self``."""
        rows, step = chosen.nonzero()[:, 0], STRIP_VALUES // self.spectra.shape[1]
        kept = self.spectra[: len(rows)]
        for source, target in zip(rows.split(step), kept.split(step), strict=True):
            target.copy_(self.spectra[source])
        return replace(self, x=self.x[rows], y=self.y[rows], spectra=kept)

    def paint(self, values: Tensor, background: int = 0) -> Tensor:
        return values.new_full(self.shape, background).index_put_((self.y, self.x), values)

    @cached_property
    def mask(self) -> Tensor:
        return self.paint(torch.ones_like(self.x, dtype=torch.bool))

    @cached_property
    def stroke_width(self) -> float:
        return mask_stroke_width(self.mask)


def chosen_bands(page: Page, settings: Cube) -> np.ndarray:
    count = page.pixels.shape[2]
    bands = np.arange(count) if settings.bands is None else np.unique(settings.bands)
    if bands[-1] >= count:
        raise InputError(f"cube.bands names band {bands[-1]}, but the bands are 0 to {count - 1}")
    if settings.wavelengths is not None:
        if page.wavelengths is None:
            raise InputError("the file records no wavelengths; choose bands by number with cube.bands")
        low, high = sorted(settings.wavelengths)
        bands = bands[(page.wavelengths[bands] >= low) & (page.wavelengths[bands] <= high)]
        if not len(bands):
            span = f"{page.wavelengths.min():g} to {page.wavelengths.max():g}"
            raise InputError(f"no band lies between {low:g} and {high:g} nm; the cube spans {span} nm")
    return bands


class _Reader:
    """Hands out a cube in strips, so that a mapped file is never whole in memory."""

    def __init__(self, page: Page, settings: Cube, device: torch.device) -> None:
        self.page, self.device = page, device
        height, width, _ = page.pixels.shape
        bands = chosen_bands(page, settings)
        rows = range(0, height, 1 + height // 48)
        sample = np.concatenate(
            [page.values(slice(row, row + 1), bands)[:, :: 1 + width // 1024].copy() for row in rows]
        )
        recorded = np.isfinite(sample) & (sample != 0)
        alive = recorded.any((0, 1))  # cameras blank out their bad bands
        self.bands = bands[alive] if alive.any() else bands
        level = np.where(recorded, np.abs(sample), 0).sum((0, 1)) / recorded.sum((0, 1)).clip(1)
        self.level = torch.from_numpy(level[alive] if alive.any() else np.ones(len(bands))).to(device, torch.float32)
        self.rows = PAPER_CELL * max(1, STRIP_VALUES // (PAPER_CELL * width * len(self.bands)))
        integer = page.pixels.dtype.kind in "iu"
        self.saturation = settings.saturation or (np.iinfo(page.pixels.dtype).max if integer else np.inf)

    def strips(self) -> Iterator[tuple[slice, Tensor]]:
        """``[rows, W, bands]``; a pixel that lacks any band is all zero."""
        for top in range(0, len(self.page.pixels), self.rows):
            rows = slice(top, top + self.rows)
            strip = torch.from_numpy(self.page.values(rows, self.bands)).to(self.device)
            yield rows, strip.masked_fill_(~strip.sum(-1, keepdim=True).isfinite(), 0)

    def unsaturated(self, rows: slice, ink: Tensor) -> Tensor:
        stored = self.page.pixels[rows][ink.cpu().numpy()][:, self.bands]
        return torch.from_numpy((stored < self.saturation).all(1)).to(self.device)


def find_ink_pixels(
    page: Page,
    settings: Cube,
    device: torch.device,
    mask: Tensor | None = None,
    handwriting: Callable[[], Tensor] | None = None,
) -> InkPixels:
    """Ink is the given ``mask``, what is not zero in a cube whose paper is, or else what Sauvola's method finds.

    Of the last, only what has some chance of being ``handwriting`` is kept. Saturated pixels are left out.
    """
    reader = _Reader(page, settings, device)
    # An ink may fade in part of the spectrum, so each third of the bands gets its own picture.
    count = len(reader.level)
    thirds = functional.one_hot(torch.arange(count, device=device) * min(3, count) // count).float()
    weights = thirds / thirds.sum(0) / reader.level[:, None]
    greys = weights.new_empty(weights.shape[1], *page.pixels.shape[:2])
    for rows, strip in reader.strips():  # results kept in a list would pin each strip's freed memory
        greys[:, rows] = (strip @ weights).permute(2, 0, 1)
    recorded = greys.any(0)
    paper_is_zero = recorded.float().mean() < 0.6 and erode(recorded, 6).sum() <= 0.3 * recorded.sum()
    found = recorded if paper_is_zero else _dark_marks(greys, recorded, settings.sauvola_k)
    ink = found if mask is None else mask.to(device) & recorded
    search = None
    if handwriting is not None and not paper_is_zero:
        search = Search(chance := handwriting(), ink & (chance == 0))
        ink = ink & ~search.rejected
    bare = (recorded & ~dilate(found | ink, 2)).float()

    # The spectra may be a good part of the cube, so they are written once, straight into column order.
    y, x = ink.nonzero(as_tuple=True)
    order = x.argsort(stable=True)
    places = order.argsort().split(ink.sum(1).tolist())
    values, keep = greys.new_empty(len(x), count), torch.empty_like(x, dtype=torch.bool)
    cells = greys.new_empty(count + 1, *(-(-side // PAPER_CELL) for side in ink.shape))
    for rows, strip in reader.strips():
        place = torch.cat(places[rows])
        values[place], keep[place] = strip[ink[rows]], reader.unsaturated(rows, ink[rows])
        if not paper_is_zero:
            weighted = torch.cat([strip * bare[rows, :, None], bare[rows, :, None]], -1).permute(2, 0, 1)
            pooled = functional.avg_pool2d(weighted[None], PAPER_CELL, ceil_mode=True)[0]
            cells[:, rows.start // PAPER_CELL : rows.stop // PAPER_CELL] = pooled
    pixels = InkPixels(x[order], y[order], values, (ink.shape[0], ink.shape[1]), reader.bands, search)
    if not paper_is_zero and bare.any():
        _divide_by_paper(pixels, cells)
    return pixels if keep.all() else pixels.take_in_place(keep)


def _divide_by_paper(pixels: InkPixels, cells: Tensor) -> None:
    """``cells`` holds each band's sum over the bare paper of each cell, and last the amount of that paper."""

    def filled(plane: Tensor) -> Tensor:
        return blur(plane, 2.0) + 1e-3 * plane.mean()

    amount, rows, columns = filled(cells[-1]), pixels.y // PAPER_CELL, pixels.x // PAPER_CELL
    floor = 1e-6 * float(cells[:-1].max())
    for band, plane in enumerate(cells[:-1]):
        pixels.spectra[:, band] /= (filled(plane) / amount)[rows, columns].clamp(min=floor)


def _dark_marks(greys: Tensor, recorded: Tensor, k: float) -> Tensor:
    def marks_within(radius: int) -> Tensor:
        levelled = ((grey / grey[recorded].median()).where(recorded, 1) for grey in greys)
        return torch.stack([sauvola(grey, radius, k) for grey in levelled]).any(0)

    marks = marks_within(20)
    if (width := mask_stroke_width(marks)) > 5:
        marks = marks_within(round(5 * width))
    pieces = components(marks).long()
    return marks & (pieces.flatten().bincount()[pieces] >= SMALLEST_MARK)

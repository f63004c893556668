"""Short pieces of stroke, the unit of evidence in a cube.

Neighbouring pixels are not independent, and a stroke's core differs from its edge. A piece holds both. How
pixels differ within pieces shows the page's noise and the effect of ink density, and is scaled away.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.spectra import InkPixels
from inkml.ops.pointsets import float64_device
from inkml.writing.lines import components

SIDE = 2.0  # in stroke widths
FULL = 0.3  # of the usual size
MAX_DIMENSIONS = 12
CHUNK = 16_384


@dataclass(frozen=True)
class Cells:
    """Spectra in units of the spread within a cell, along the directions in which cells differ most."""

    pixels: Tensor  # [N, D]
    cell: Tensor  # [N]
    means: Tensor  # [S, D]
    sizes: Tensor  # [S]
    places: Tensor  # [S, 2]
    full: Tensor  # [S]: large enough to count as evidence

    def scatters(self) -> Tensor:
        """``[S, D, D]``: the sum of each cell's squared deviations."""
        within = self.pixels - self.means[self.cell]
        sums = [within.new_zeros(self.means.shape).index_add_(0, self.cell, within * row[:, None]) for row in within.T]
        return torch.stack(sums, 1)


def means_by(values: Tensor, labels: Tensor, count: int) -> Tensor:
    sums = values.new_zeros(count, values.shape[1]).index_add_(0, labels, values)
    return sums / labels.bincount(minlength=count).clamp(min=1)[:, None]


def find_cells(ink: InkPixels) -> Cells:
    side = max(5, round(SIDE * ink.stroke_width))
    device = float64_device(ink.x.device)
    square = (ink.x // side) * (ink.shape[0] // side + 1) + ink.y // side
    piece = components(ink.mask)[ink.y, ink.x].long()
    cell = (square * (piece.max() + 1) + piece).unique(return_inverse=True)[1].to(device)
    sizes = cell.bincount()
    full = sizes >= FULL * sizes[cell].median()

    def pieces() -> Iterator[tuple[Tensor, Tensor]]:
        for spectra, own in zip(ink.spectra.split(CHUNK), cell.split(CHUNK), strict=True):
            yield functional.normalize(spectra.to(device).double(), dim=1), own

    means = torch.zeros(len(sizes), ink.spectra.shape[1], dtype=torch.float64, device=device)
    for spectra, own in pieces():
        means.index_add_(0, own, spectra)
    centre = means.sum(0) / len(cell)
    means /= sizes[:, None]
    scatter = sum((within := spectra - means[own]).T @ within for spectra, own in pieces())
    means -= centre
    freedom = max(1, len(cell) - len(sizes))
    variances, axes = torch.linalg.eigh(scatter / freedom)
    # With many bands and little ink the smallest variances come out too small. The median is the noise.
    noise = variances[max(0, len(variances) - freedom) :].quantile(0.4)
    floor = noise * min(1, 0.05 + 2 * len(variances) / freedom) + 1e-10
    whitening = axes / (variances.clamp(min=0) + floor).sqrt()
    whitening = whitening[:, 1:] if len(variances) <= 3 else whitening  # unit length leaves one axis empty
    white = means[full] @ whitening
    dimensions = max(1, min(MAX_DIMENSIONS, len(white) // 12))
    projection = whitening @ torch.linalg.eigh(white.T @ white)[1][:, -dimensions:]
    places = means_by(torch.stack([ink.x, ink.y], 1).to(device).double(), cell, len(sizes))
    pixels = torch.cat([(spectra - centre) @ projection for spectra, _ in pieces()])
    return Cells(pixels, cell, means @ projection, sizes, places, full)

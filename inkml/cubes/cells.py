"""Short pieces of stroke, the unit of evidence in a cube.

Neighbouring pixels are not independent, and a stroke's core differs from its edge. A piece holds both. How
pixels differ within pieces shows the page's noise and the effect of ink density, and is scaled away.
"""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes.spectra import InkPixels
from inkml.ops.devices import upload
from inkml.ops.pointsets import block_elements, float64_device
from inkml.ops.segments import Segments
from inkml.writing.blobs import label_blobs

SIDE = 2.0  # in stroke widths
FULL = 0.3  # of the usual size
MAX_DIMENSIONS = 12


@dataclass(frozen=True)
class Cells:
    """Spectra in units of the spread within a cell, along the directions in which cells differ most."""

    pixels: Tensor  # [N, D], on the device; the rest is small, and on the host
    cell: Tensor  # [N]
    means: Tensor  # [S, D]
    scatters: Tensor  # [S, D, D]: the sum of each cell's squared deviations
    sizes: Tensor  # [S]
    places: Tensor  # [S, 2]
    full: Tensor  # [S]: large enough to count as evidence

    @property
    def usual_size(self) -> int:
        return int(self.sizes[self.cell].median())


def means_by(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """For ``[N, D]`` values on the host."""
    return (
        Segments.of(labels, count, values.device).sum(values) / labels.bincount(minlength=count).clamp(min=1)[:, None]
    )


def find_cells(ink: InkPixels) -> Cells:
    side = max(5, round(SIDE * ink.stroke_width))
    square = (ink.x // side) * (ink.shape[0] // side + 1) + ink.y // side
    stroke = ink.at(label_blobs(ink.mask.numpy())[0]).long()
    cell = (square * (stroke.max() + 1) + stroke).unique(return_inverse=True)[1]
    sizes = cell.bincount()
    full = sizes >= FULL * sizes[cell].median()

    device = float64_device(ink.spectra.device)
    spectra, segments, own = ink.spectra.to(device), Segments.of(cell, len(sizes), device), upload(cell, device)
    to_unit = 1 / torch.linalg.vector_norm(spectra, dim=1).clamp_(min=1e-12)
    sums = segments.sum(spectra, to_unit).cpu().double()
    centre, means = sums.sum(0) / len(cell), sums / sizes[:, None]
    step, cell_means = max(1, 4 * block_elements(device) // spectra.shape[1]), upload(means, device)

    def deviations(first: int) -> Tensor:
        rows = slice(first, first + step)
        return functional.normalize(spectra[rows].double(), dim=1).sub_(cell_means.index_select(0, own[rows]))

    starts = range(0, len(cell), step)
    scatter = reduce(torch.add, (each.T @ each for each in map(deviations, starts))).cpu()
    projection = _projection(scatter, max(1, len(cell) - len(sizes)), means[full] - centre)
    means, projection = (means - centre) @ projection, upload(projection, device)
    within = torch.cat([deviations(first) @ projection for first in starts])
    scatters = torch.stack([segments.sum(within, column) for column in within.T], 1).cpu()
    places = means_by(torch.stack([ink.x, ink.y], 1).double(), cell, len(sizes))
    return Cells(within.add_(upload(means, device).index_select(0, own)), cell, means, scatters, sizes, places, full)


def _projection(scatter: Tensor, freedom: int, means: Tensor) -> Tensor:
    """``[bands, D]``, from the scatter within cells and the cells' centred means."""
    variances, axes = torch.linalg.eigh(scatter / freedom)
    # With many bands and little ink the smallest variances come out too small. The median is the noise.
    noise = variances[max(0, len(variances) - freedom) :].quantile(0.4)
    floor = noise * min(1, 0.05 + 2 * len(variances) / freedom) + 1e-10
    whitening = axes / (variances.clamp(min=0) + floor).sqrt()
    whitening = whitening[:, 1:] if len(variances) <= 3 else whitening  # unit length leaves one axis empty
    white = means @ whitening
    dimensions = max(1, min(MAX_DIMENSIONS, len(white) // 12))
    return whitening @ torch.linalg.eigh(white.T @ white)[1][:, -dimensions:]

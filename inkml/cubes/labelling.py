"""From the inks of a page's cells to those of its pixels."""

import torch
from torch import Tensor

from inkml.cubes.cells import Cells, means_by
from inkml.cubes.spectra import InkPixels
from inkml.features.filters import blur
from inkml.ops.devices import upload
from inkml.ops.segments import Segments
from inkml.writing.blobs import label_blobs

PRIOR_PIXELS, FREEDOM = 200, 20
WORST_FIT = -8.0  # no single pixel is surer than this, in log likelihood
SMALL_PATCH = 2  # in cells
CLEAR = 3.0  # mean log likelihood ratio


def label_pixels(ink: InkPixels, cells: Cells, groups: Tensor) -> Tensor:
    """Each pixel's likeliest ink, given its spectrum and the pixels around it. ``groups`` labels the full cells."""
    device, scale = cells.pixels.device, max(1, round(ink.stroke_width / 3))
    near, far = _Surroundings(ink, scale, 1.5, device), _Surroundings(ink, 4 * scale, 2, device)
    numbers = torch.arange(int(groups.max()) + 1, device=device)[:, None]
    labels = upload(groups.new_full(cells.full.shape, -1).masked_scatter_(cells.full, groups)[cells.cell], device)
    for _ in range(2):
        fit = _log_likelihood(cells.pixels, (labels == numbers).double())
        # Mean-field inference, in which ink changes rarely along a stroke and seldom from one stroke to the next.
        belief = (4 * near.mean(fit)).softmax(1)
        for _ in range(6):
            belief = fit.add(near.mean(belief), alpha=14).add_(far.mean(belief), alpha=6).softmax(1)
        labels = belief.argmax(1)
    return _without_strays(ink, cells, labels.cpu(), fit.cpu())


def _log_likelihood(pixels: Tensor, members: Tensor) -> Tensor:
    """``[N, inks]``, over that of each pixel's best ink, under a Student's t fitted to ``[inks, N]`` members."""
    dimensions, sizes = pixels.shape[1], members.sum(1)[:, None, None]
    centres = members @ pixels / sizes[:, 0].clamp(min=1)
    scatters = (
        torch.stack([(pixels.T * own) @ pixels for own in members]) - sizes * centres[:, None] * centres[..., None]
    )
    identity = torch.eye(dimensions, dtype=pixels.dtype, device=pixels.device)
    shared = scatters.sum(0) / sizes.sum() + 1e-6 * identity
    factors = torch.linalg.cholesky_ex((scatters + PRIOR_PIXELS * shared) / (sizes + PRIOR_PIXELS)).L
    whitenings = torch.linalg.solve_triangular(factors, identity, upper=False).mT
    lengths = [((pixels - centre) @ each).square_().sum(1) for centre, each in zip(centres, whitenings, strict=True)]
    fit = -(FREEDOM + dimensions) / 2 * (torch.stack(lengths, 1) / FREEDOM).log1p_()
    fit -= factors.diagonal(dim1=1, dim2=2).log().sum(1)
    return (fit - fit.amax(1, keepdim=True)).clamp_(min=WORST_FIT).float()


class _Surroundings:
    """Gaussian means over the ink near each pixel, on a grid of ``side`` pixels."""

    def __init__(self, ink: InkPixels, side: int, sigma: float, device: torch.device) -> None:
        y, x = (ink.y - ink.y.min()) // side, (ink.x - ink.x.min()) // side
        self.shape, self.sigma = (int(y.max()) + 1, int(x.max()) + 1), sigma
        square = y * self.shape[1] + x
        self.segments, self.square = Segments.of(square, self.shape[0] * self.shape[1], device), upload(square, device)
        self.amount = self._sum(torch.ones(len(ink), 1, device=device))

    def _sum(self, values: Tensor) -> Tensor:
        planes = self.segments.sum(values).T.unflatten(1, self.shape).contiguous()
        return blur(planes, self.sigma).flatten(1).index_select(1, self.square).T

    def mean(self, values: Tensor) -> Tensor:
        return (self._sum(values) / self.amount).contiguous()


def _without_strays(ink: InkPixels, cells: Cells, labels: Tensor, fit: Tensor) -> Tensor:
    """A dot or the tip of a stroke is too small to average out noise, and its neighbours are too few to outvote it.

    So a small patch takes the ink of the nearest large one, unless its own spectrum is clearly different.
    """
    patch = torch.empty_like(labels)
    for number in labels.unique().tolist():
        own = labels == number
        patch[own] = ink.at(label_blobs(ink.paint(own).numpy())[0])[own].long() * fit.shape[1] + number
    codes, patch, sizes = patch.unique(return_inverse=True, return_counts=True)
    inks, large = codes % fit.shape[1], sizes >= SMALL_PATCH * cells.usual_size
    if large.all() or not large.any():
        return labels
    small, places = (~large).nonzero()[:, 0], torch.stack([ink.x, ink.y], 1).double()
    anchors = large[patch].nonzero()[:: max(1, cells.usual_size // 4), 0]
    centres = means_by(places, patch, len(codes))[small]
    nearest = torch.cat([torch.cdist(some, places[anchors]).argmin(1) for some in centres.split(64)])
    beside, mean_fit = labels[anchors[nearest]], means_by(fit, patch, len(codes))
    margin = mean_fit[small, inks[small]] - mean_fit[small, beside]
    inks[small] = inks[small].where(margin > CLEAR, beside)
    return inks[patch]

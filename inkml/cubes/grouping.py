"""The default method for cubes: how many inks a page holds, and where.

One ink's cells form a single cloud, stretched by density and by drift along the line. The cells are cut into
more groups than there can be inks, and groups are merged until a real gap parts every two of them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from inkml import ops
from inkml.cubes.cells import Cells, find_cells, means_by
from inkml.cubes.spectra import InkPixels
from inkml.features.filters import blur
from inkml.records import CannotJudge

GAP = 5.2  # between two groups, in their own standard deviations; halves of one even cloud are 3.5 apart
FEW_CELLS = 6.0
BOTH_FEW = 40.0
PAGE_GROWTH, LARGE_PAGE = 0.6, 1000  # past this many cells, there are ever more ways to cut a page
PRIOR_CELLS = 8.0
WITHIN_SHARE = 0.3
SMALLEST_INK = 2  # cells
FEWEST_CELLS = 12
START_GROUPS = 16
ROUNDS = 3
UNSEEN_DRIFT = 1.55  # the two ends of the real cube's left ink need 1.52


@dataclass(frozen=True)
class InkGroups:
    labels: Tensor  # [N], from 0
    evidence: Tensor  # [inks, inks]: the gap between two inks over the gap required, so more than 1
    closest_call: float  # that ratio for the last groups that were merged


def local_spread(means: Tensor, places: Tensor) -> Tensor:
    """The covariance of one ink's cells, from the differences between cells that lie next to each other."""
    neighbours = ops.knn(places, min(4, len(places) - 1)).indices
    steps = (means[:, None] - means[neighbours]).flatten(0, 1) / math.sqrt(2)
    floor = 0.02 * torch.eye(means.shape[1], device=means.device)
    spread = steps.T @ steps / len(steps) + floor
    for _ in range(3):  # steps across a change of ink are outliers
        length = (steps * torch.linalg.solve(spread, steps.T).T).sum(1)
        usual = steps[length <= (means.shape[1] + 6) * length.median() / (means.shape[1] - 0.6)]
        spread = usual.T @ usual / len(usual) + floor
    return spread


class CellCloud:
    """The full cells of a page, and the statistics of groups of them."""

    def __init__(self, cells: Cells) -> None:
        self.means, self.sizes = cells.means[cells.full], cells.sizes[cells.full]
        self.scatters = cells.scatters()[cells.full]
        self.places = cells.places[cells.full]
        self.local = local_spread(self.means, self.places)

    def gap_ratios(self, groups: Tensor) -> Tensor:
        """``[K, K]``: how far apart two groups are along the direction that parts them best, over the need."""
        member = torch.nn.functional.one_hot(groups).T.to(self.means.dtype)
        count = member.sum(1)
        centre = member @ self.means / count[:, None]
        offset = self.means - centre[groups]
        # Cells vary most where their pixels do, and each ink has its own such directions.
        within = (
            torch.tensordot(member, self.scatters, 1)
            / (member @ (self.sizes - 1.0).double()).clamp(min=1)[:, None, None]
        )
        scatter = (member[:, None] * offset.T) @ offset + PRIOR_CELLS * (self.local + WITHIN_SHARE * within)
        weight = (count - 1 + PRIOR_CELLS)[:, None, None]
        step = centre[:, None] - centre
        direction = torch.linalg.solve((scatter[:, None] + scatter) / (weight[:, None] + weight), step)
        own = scatter / weight
        variance = torch.einsum("abi,abij,abj->ab", direction, (own[:, None] + own) / 2, direction)
        gap = (direction * step).sum(-1) / variance.clamp(min=1e-30).sqrt()
        # A few cells can lie far out by chance, the more so on a large page. Two small groups hide their drift.
        smaller, larger = torch.minimum(count[:, None], count), torch.maximum(count[:, None], count)
        chance = (FEW_CELLS + (larger / smaller).log()) / smaller + BOTH_FEW / larger
        return (
            gap / self._blind_spot(member) / (GAP + chance + PAGE_GROWTH * math.log(max(1, len(groups) / LARGE_PAGE)))
        )

    def _blind_spot(self, member: Tensor) -> Tensor:
        """``[K, K]``, from 1: ink drifts unseen across the empty paper between two groups."""
        weights = member / member.sum(1, keepdim=True)
        centre = weights @ self.places
        reach = (3 * (weights @ self.places.square() - centre.square()).clamp(min=0)).sqrt()
        extent = reach[:, None] + reach
        empty = ((centre[:, None] - centre).abs() - extent).clamp(min=0).norm(dim=-1)
        return 1 + (UNSEEN_DRIFT - 1) * (empty / extent.norm(dim=-1).clamp(min=1)).clamp(max=1)

    def find_groups(self) -> tuple[Tensor, float]:
        """Each cell's ink, and the ratio of the closest call among the merges."""
        count = max(2, min(START_GROUPS, len(self.means) // 8))
        groups = ops.kmeans(self.means @ whitening_of(self.local), count, restarts=2).labels
        for round_ in range(ROUNDS):
            # Drift stretches a group; measuring in the groups' own spread lets a gap stand out against it.
            groups = groups.unique(return_inverse=True)[1]
            centres = means_by(self.means, groups, int(groups.max()) + 1)
            offset = self.means - centres[groups]
            whitening = whitening_of(offset.T @ offset + PRIOR_CELLS * self.local)
            white, centres = self.means @ whitening, centres @ whitening
            if round_ == 0:  # on a large page, k-means spends no group on one word
                misfits = torch.cdist(white, centres).amin(1).topk(1 + len(white) // 100).indices
                extra = min(START_GROUPS // 2, len(misfits) // 4)
                centres = torch.cat([centres, ops.kmeans(white[misfits], extra).centres]) if extra else centres
            groups = torch.cdist(white, centres).argmin(1)
        closest_call = 0.0
        while (groups := groups.unique(return_inverse=True)[1]).any():
            ratios, sizes = self.gap_ratios(groups).fill_diagonal_(torch.inf), groups.bincount()
            if ratios.min() > 1:
                if sizes.min() >= SMALLEST_INK:
                    break
                ratios[sizes >= SMALLEST_INK] = torch.inf
            a, b = divmod(int(ratios.argmin()), len(ratios))
            closest_call = max(closest_call, min(1.0, float(ratios[a, b])))
            groups = groups.where(groups != a, b)
        return groups, closest_call


def whitening_of(spread: Tensor) -> Tensor:
    return torch.linalg.cholesky(spread).inverse().T


def _label_pixels(ink: InkPixels, cells: Cells, groups: Tensor) -> Tensor:
    """Each pixel's likeliest ink, given its spectrum and the pixels around it."""
    count, dimensions = int(groups.max()) + 1, cells.pixels.shape[1]
    labels = groups.new_full(cells.full.shape, -1).masked_scatter_(cells.full, groups)[cells.cell]
    for _ in range(2):
        known = labels >= 0
        centres = means_by(cells.pixels[known], labels[known], count)
        offset = (cells.pixels - centres[labels])[known]
        shared = offset.T @ offset / len(offset) + 1e-6 * torch.eye(dimensions, device=offset.device)
        fits = []
        for number, centre in enumerate(centres):
            own = offset[labels[known] == number]
            factor = torch.linalg.cholesky((own.T @ own + 200 * shared) / (len(own) + 200))
            length = ((cells.pixels - centre) @ factor.inverse().T).square().sum(1)
            fits.append(-(20 + dimensions) / 2 * (length / 20).log1p() - factor.diagonal().log().sum())  # Student's t
        labels = _smooth(ink, torch.stack(fits).float().to(ink.x.device)).to(labels.device)
    return labels


def _smooth(ink: InkPixels, fit: Tensor) -> Tensor:
    """Mean-field inference, in which ink changes rarely along a stroke and seldom from one stroke to the next."""
    fit = (fit - fit.amax(0)).clamp(min=-8)
    y, x = ink.y - ink.y.min(), ink.x - ink.x.min()

    def around(values: Tensor, sigma: float, cell: int = 1) -> Tensor:
        canvas = values.new_zeros(int(y.max()) // cell + 1, int(x.max()) // cell + 1, len(values))
        canvas.index_put_((y // cell, x // cell), values.T, accumulate=True)
        return blur(canvas.permute(2, 0, 1), sigma)[:, y // cell, x // cell]

    ones, scale = torch.ones_like(fit[:1]), max(1, round(ink.stroke_width / 3))
    near, far = around(ones, 1.5, scale), around(ones, 2, 4 * scale)
    belief = (4 * around(fit, 1.5, scale) / near).softmax(0)
    for _ in range(6):
        belief = (fit + 14 * around(belief, 1.5, scale) / near + 6 * around(belief, 2, 4 * scale) / far).softmax(0)
    return belief.argmax(0)


def group_inks(ink: InkPixels) -> InkGroups | None:
    """None if there is too little ink to tell."""
    cells = find_cells(ink)
    if cells.full.sum() < FEWEST_CELLS:
        return None
    cloud = CellCloud(cells)
    groups, closest_call = cloud.find_groups()
    labels = _label_pixels(ink, cells, groups).to(ink.x.device) if groups.any() else torch.zeros_like(ink.x)
    return InkGroups(labels, cloud.gap_ratios(groups), closest_call)


def gap_between(a: InkPixels, b: InkPixels) -> float:
    """The gap between two pieces of writing over the gap required. Nothing between them shows the drift."""
    shift = 2 * (sum(a.shape) + sum(b.shape))
    x, y, spectra = torch.cat([a.x, b.x + shift]), torch.cat([a.y, b.y]), torch.cat([a.spectra, b.spectra])
    cells = find_cells(InkPixels(x, y, spectra, (max(a.shape[0], b.shape[0]), shift + b.shape[1])))
    groups = (cells.places[cells.full, 0] >= shift).long()
    if len(groups) < FEWEST_CELLS or groups.bincount(minlength=2).min() < SMALLEST_INK:
        raise CannotJudge("insufficient_ink", "there are too few strokes to tell a second ink from noise")
    return float(CellCloud(cells).gap_ratios(groups)[0, 1])

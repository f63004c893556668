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
from inkml.cubes.labelling import label_pixels
from inkml.cubes.spectra import InkPixels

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
NEIGHBOURS = 8  # cells
UNSEEN_DRIFT = 1.55  # the two ends of the real cube's left ink need 1.52


@dataclass(frozen=True)
class InkGroups:
    labels: Tensor  # [N], from 0 for the commonest ink
    evidence: Tensor  # [inks, inks]: the gap between two inks over the gap required, so more than 1
    close_calls: Tensor  # [N]: that ratio, up to 1, for the nearest that the pixel came to an ink of its own

    def take(self, chosen: Tensor) -> InkGroups:
        """For the chosen pixels, with the inks that are left numbered by size."""
        labels = self.labels[chosen]
        sizes = labels.bincount()
        inks = sizes.argsort(descending=True, stable=True)
        left = inks[sizes[inks] > 0]
        return InkGroups(inks.argsort()[labels], self.evidence[left][:, left], self.close_calls[chosen])


def local_spread(means: Tensor, neighbours: Tensor) -> Tensor:
    """The covariance of one ink's cells, from the differences between cells that lie next to each other."""
    steps = (means[:, None] - means[neighbours]).flatten(0, 1) / math.sqrt(2)
    floor = 0.02 * torch.eye(means.shape[1])
    spread = steps.T @ steps / len(steps) + floor
    for _ in range(3):  # steps across a change of ink are outliers
        length = (steps * torch.linalg.solve(spread, steps.T).T).sum(1)
        usual = steps[length <= (means.shape[1] + 6) * length.median() / (means.shape[1] - 0.6)]
        spread = usual.T @ usual / len(usual) + floor
    return spread


class CellCloud:
    """The full cells of a page, and the statistics of groups of them. These are small, and stay on the host."""

    def __init__(self, cells: Cells) -> None:
        self.means, self.sizes = cells.means[cells.full], cells.sizes[cells.full]
        self.scatters = cells.scatters[cells.full]
        self.places = cells.places[cells.full]
        self.neighbours = ops.knn(self.places, min(NEIGHBOURS, len(self.places) - 1)).indices
        self.local = local_spread(self.means, self.neighbours[:, : NEIGHBOURS // 2])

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

    def find_groups(self) -> tuple[Tensor, Tensor]:
        """Each cell's ink, and the closest call among the merges that took it into a larger group."""
        count = max(2, min(START_GROUPS, len(self.means) // 8))
        groups = ops.kmeans(self.means @ whitening_of(self.local), count, restarts=2).labels
        for round_ in range(ROUNDS):
            groups = self._reassigned(groups, with_misfits=round_ == 0)
        close_calls = torch.zeros(len(groups), dtype=torch.float64)
        while (groups := groups.unique(return_inverse=True)[1]).any():
            ratios, sizes = self.gap_ratios(groups).fill_diagonal_(torch.inf), groups.bincount()
            if ratios.min() > 1:
                if sizes.min() >= SMALLEST_INK:
                    break
                ratios[sizes >= SMALLEST_INK] = torch.inf
            a, b = divmod(int(ratios.argmin()), len(ratios))
            lesser, greater = (a, b) if sizes[a] < sizes[b] else (b, a)
            concerned = (groups == lesser) | ((groups == greater) & (close_calls == 0))
            close_calls = close_calls.maximum(concerned * ratios[a, b].clamp(max=1))
            groups = groups.where(groups != a, b)
        return groups if groups.any() else self._halves_if_apart(), close_calls

    def _reassigned(self, groups: Tensor, with_misfits: bool = False) -> Tensor:
        """Drift stretches a group; measuring in the groups' own spread lets a gap stand out against it."""
        groups = groups.unique(return_inverse=True)[1]
        centres = means_by(self.means, groups, int(groups.max()) + 1)
        offset = self.means - centres[groups]
        whitening = whitening_of(offset.T @ offset + PRIOR_CELLS * self.local)
        white, centres = self.means @ whitening, centres @ whitening
        if with_misfits:  # on a large page, k-means spends no group on one word
            misfits = torch.cdist(white, centres).amin(1).topk(1 + len(white) // 100).indices
            extra = min(START_GROUPS // 2, len(misfits) // 4)
            centres = torch.cat([centres, ops.kmeans(white[misfits], extra).centres]) if extra else centres
        return torch.cdist(white, centres).argmin(1)

    def _halves_if_apart(self) -> Tensor:
        """A group that straddles two very similar inks merges them. Cells averaged with their neighbours do not."""
        white = self.means @ whitening_of(self.local)
        halves = ops.kmeans(white + white[self.neighbours].sum(1)).labels
        for _ in range(ROUNDS):
            halves = self._reassigned(halves)
        is_apart = halves.bincount(minlength=2).min() >= SMALLEST_INK and self.gap_ratios(halves)[0, 1] > 1
        return halves if is_apart else torch.zeros_like(halves)


def whitening_of(spread: Tensor) -> Tensor:
    return torch.linalg.cholesky(spread).inverse().T


def group_inks(ink: InkPixels) -> InkGroups | None:
    """None if there is too little ink to tell."""
    if not len(ink) or (cells := find_cells(ink)).full.sum() < FEWEST_CELLS:
        return None
    cloud = CellCloud(cells)
    groups, close_calls = cloud.find_groups()
    labels = label_pixels(ink, cells, groups) if groups.any() else torch.zeros_like(ink.x)
    close_calls = close_calls.new_zeros(len(cells.full)).masked_scatter_(cells.full, close_calls)[cells.cell]
    return InkGroups(labels, cloud.gap_ratios(groups), close_calls).take(torch.ones_like(labels, dtype=torch.bool))

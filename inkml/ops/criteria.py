"""Luo et al.'s two criteria for the number of inks: Schwarz's, and the P2P distance."""

import torch
from torch import Tensor

from inkml.ops.clustering import Clusters, cluster_sets, cluster_subsets, draw_starts, squared_to_centres
from inkml.ops.distances import FAR, block_slices, left_factor, right_factor
from inkml.ops.pointsets import Array, PointSets, as_tensor


def mean_distance_to_centre(points: Tensor, clusters: Clusters) -> Tensor:
    """``E_k`` of Luo eq. 1, ``[B, M]``, for the result of `cluster_subsets`."""
    squared = squared_to_centres(clusters.centres.flatten(1, 2), points, points.square().sum(-1))
    present = clusters.labels >= 0
    distances = squared.unflatten(1, clusters.centres.shape[1:3]).amin(2).sqrt_()
    return (distances * present).sum(-1) / present.sum(-1).clamp(min=1)


def schwarz_penalty(count: Tensor, dimensions: int) -> Tensor:
    """``m log N``: what one more cluster costs in Luo eq. 1, before weighting."""
    return dimensions * count.clamp(min=1).double().log()


def schwarz(
    x: Array,
    weight: float,
    mask: Array | None = None,
    max_k: int = 2,
    restarts: int = 1,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The number of clusters ``[*]`` by Luo eq. 1: ``argmin_k (E_k + weight * D * k * log N)``.

    ``E_k`` is the mean distance from a point to its centre, and ``weight`` is the paper's lambda.

    >>> schwarz(torch.tensor([[0.0], [1.0], [8.0], [9.0]]), weight=1.0, max_k=3)
    tensor(2)
    """
    sets = PointSets.of(x, mask)
    if not sets.mask.numel():
        return sets.restore(sets.mask.sum(1) + 1)
    draws = draw_starts(restarts, max_k, generator)
    penalty = weight * schwarz_penalty(sets.mask.sum(1, keepdim=True), x.shape[-1])
    costs = [
        mean_distance_to_centre(sets.points, cluster_subsets(sets.points, sets.mask[:, None], draws[:, :k]))
        + k * penalty
        for k in range(1, max_k + 1)
    ]
    return sets.restore(torch.cat(costs, 1).argmin(1) + 1)


def mean_gap(squared_to_other: Tensor, present: Tensor) -> Tensor:
    """Luo eq. 2, from each point's squared distance to the other cluster. 0 where a cluster is empty."""
    usable = present & (squared_to_other < min(FAR, torch.finfo(squared_to_other.dtype).max) / 2)
    return squared_to_other.where(usable, 0).sqrt_().sum(-1) / present.sum(-1).clamp(min=1)


def p2p_distance(
    x: Array,
    labels: Array | None = None,
    mask: Array | None = None,
    restarts: int = 1,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Luo eq. 2, ``[*, N, D] -> [*]``: the mean distance from a point to the nearest point of the other cluster.

    ``labels`` ``[*, N]`` default to those of 2-means. Eq. 3 reads "two inks" where the result exceeds a threshold.
    It carries gradients to points that require them, with the clusters and the nearest points held fixed.

    >>> p2p_distance(torch.tensor([[0.0], [1.0], [8.0], [9.0]]))
    tensor(7.5000)
    """
    if labels is None:
        draws = draw_starts(restarts, 2, generator)
        return PointSets.in_chunks(x, mask, lambda sets: [p2p_of_sets(sets, cluster_sets(sets, draws).labels)])[0]
    sets, labels = PointSets.of(x, mask), as_tensor(labels)
    if labels.shape != x.shape[:-1] or labels.dtype == torch.bool or labels.is_floating_point():
        raise ValueError(f"expected integer labels {list(x.shape[:-1])}, got {labels.dtype} {list(labels.shape)}")
    return sets.restore(p2p_of_sets(sets, labels.to(sets.mask.device).reshape(sets.mask.shape), None))


def p2p_of_sets(sets: PointSets, labels: Tensor, clusters: int | None = 2) -> Tensor:
    """``[B]`` for ``[B, N]`` labels below ``clusters``, or any labels. Only distances between clusters are computed."""
    if not sets.mask.numel():
        return (sets.points if sets.attached is None else sets.attached).sum((1, 2))
    if sets.attached is not None:
        partners, found = _nearest_in_another_cluster(sets, labels)
        gaps = sets.distances_between(partners[:, None])[:, 0]
        return gaps.where(found, 0).sum(1) / sets.mask.sum(1).clamp(min=1)
    to_other = torch.full_like(sets.points[..., 0], FAR)
    for label in labels[sets.mask].unique()[:-1] if clusters is None else range(clusters - 1):
        sides = [_gathered(sets.points, sets.mask & each) for each in (labels == label, labels > label)]
        (rows, own, is_own, heights), (columns, others, is_other, widths) = sides
        of_rows, of_columns = (torch.full_like(each[..., 0], FAR) for each in (own, others))
        left, right = left_factor(own, is_own), right_factor(others, is_other)
        for some, run in block_slices(len(left), left.shape[1], right.shape[1], left.device):
            run, used = slice(run.start, min(run.stop, max(heights[some]))), slice(max(widths[some]))
            if run.start < run.stop:
                block = left[some, run] @ right[some, used].mT
                of_rows[some, run] = block.amin(2)
                of_columns[some, used].clamp_(max=block.amin(1))
        to_other.scatter_reduce_(1, rows, of_rows, "amin").scatter_reduce_(1, columns, of_columns, "amin")
    return mean_gap(to_other.clamp_(min=0), sets.mask)


def _nearest_in_another_cluster(sets: PointSets, labels: Tensor) -> tuple[Tensor, Tensor]:
    """``[B, N]`` indices, and which points have such a partner. Slower than finding the distances alone."""
    left, right = left_factor(sets.points), right_factor(sets.points, sets.mask)
    squared, partners = torch.empty_like(left[..., 0]), torch.empty_like(labels, dtype=torch.int64)
    for some, rows in block_slices(len(left), left.shape[1], left.shape[1], left.device):
        block = (left[some, rows] @ right[some].mT).masked_fill_(labels[some, rows, None] == labels[some, None], FAR)
        squared[some, rows], partners[some, rows] = block.min(2)
    return partners, sets.mask & (squared < FAR / 2)


def _gathered(points: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """Each set's chosen points moved to the front: their indices, the points, which are not padding, and how many."""
    counts = chosen.sum(1).clamp_(min=1).tolist()
    order = (~chosen).byte().argsort(stable=True)[:, : max(counts)]
    flat = order + points.shape[1] * torch.arange(len(points), device=points.device)[:, None]
    moved = points.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, order.shape)
    return order, moved, chosen.gather(1, order), counts

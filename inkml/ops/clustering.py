"""K-means on many sets, or on many subsets of one set, at once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkml.ops.devices import is_synchronous, upload
from inkml.ops.pointsets import Array, PointSets

MAX_ITERATIONS = 300
TOLERANCE = 1e-4
LOOK_EVERY = 8


class Clusters(NamedTuple):
    labels: Tensor  # [*, N], -1 for padding
    centres: Tensor  # [*, k, D]
    inertia: Tensor  # [*], the sum of squared distances to the centres


def draw_starts(restarts: int, k: int, generator: torch.Generator | None) -> Tensor:
    """Uniform numbers ``[restarts, k]``. All sets share them, so a set starts the same alone and in a batch."""
    if k < 1 or restarts < 1:
        raise ValueError(f"expected k >= 1 and restarts >= 1, got {k} and {restarts}")
    generator = generator or torch.Generator().manual_seed(0)
    return torch.rand(restarts, k, generator=generator, device=generator.device).cpu().double()


def cluster_subsets(
    points: Tensor,
    subsets: Tensor,
    draws: Tensor,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    with_inertia: bool = False,
) -> Clusters:
    """K-means on ``[B, M, N]`` subsets of ``[B, N, D]`` points, keeping each subset's best restart.

    The inertia costs another pass, and is NaN unless it is asked for or needed to choose a restart.
    """
    restarts, k = draws.shape
    batch, count, _ = subsets.shape
    weights = subsets.to(points.dtype)[:, :, None].expand(-1, -1, restarts, -1).flatten(1, 2)
    # With a last coordinate of 1, one product gives sums and counts. Widths of 4 n are multiplied fastest.
    dimensions = points.shape[-1]
    padding = points.new_zeros(()).expand(batch, points.shape[1], -(dimensions + 1) % 4)
    lifted = torch.cat([points, padding, torch.ones_like(points[..., :1])], -1).mT
    norms = torch.linalg.vector_norm(points, dim=-1).square_()
    totals = weights @ lifted.mT
    size = totals[..., -1].clamp(min=1)
    energy = (weights @ norms[..., None])[..., 0]
    variance = (energy / size - totals[..., :-1].square().sum(-1) / size**2) / dimensions

    centres = _plus_plus(points, norms, weights, upload(draws, points.device).repeat(count, 1))
    centres = functional.pad(centres, (0, padding.shape[-1]))
    centres = _lloyd(lifted, weights, totals, centres, variance * tolerance, max_iterations)
    members = _assign(lifted, weights, centres, _margins(k, points.device))
    labels = weights - 1
    for label, member in enumerate(members.unbind(2), 1):
        labels.add_(member, alpha=label)
    if restarts == 1 and not with_inertia:
        return Clusters(labels.long(), centres[..., :dimensions], torch.full_like(energy, torch.nan))

    sums = _cluster_sums(lifted, members, totals)
    inertia = energy + (sums[..., -1] * centres.square().sum(-1) - 2 * (sums[..., :-1] * centres).sum(-1)).sum(-1)
    # Restarts that found the same clusters differ only by rounding: take the first.
    by_restart = inertia.clamp_(min=0).view(batch, count, restarts)
    near_best = by_restart <= by_restart.amin(-1, keepdim=True) * (1 + 1e-9)
    best = near_best.byte().argmax(-1) + restarts * torch.arange(count, device=points.device)
    sets = torch.arange(batch, device=points.device)[:, None]
    return Clusters(labels[sets, best].long(), centres[sets, best, :, :dimensions], inertia[sets, best])


def squared_to_centres(centre: Tensor, points: Tensor, norms: Tensor) -> Tensor:
    """``[B, M, D]`` centres to ``[B, M, N]`` squared distances."""
    return torch.baddbmm(norms[:, None] + centre.square().sum(-1, keepdim=True), centre, points.mT, alpha=-2).relu_()


def _running_sum(odds: Tensor) -> Tensor:
    """Up to a factor for each row. CUDA sums floats in no fixed order, so there they are whole numbers."""
    if odds.is_cpu:
        return odds.cumsum(-1)
    return (odds / odds.amax(-1, keepdim=True).clamp(min=1e-300)).mul_(2**28).long().cumsum(-1).double()


def _plus_plus(points: Tensor, norms: Tensor, weights: Tensor, draws: Tensor) -> Tensor:
    centres: list[Tensor] = []
    odds = weights
    for draw in draws.T:
        if centres:
            to_last = squared_to_centres(centres[-1], points, norms).mul_(weights)
            odds = to_last if len(centres) == 1 else torch.minimum(odds, to_last)
        running = _running_sum(odds)
        chosen = torch.searchsorted(running, draw[:, None] * running[..., -1:], right=True)
        centre = points.take_along_dim(chosen.clamp(max=points.shape[1] - 1), 1)
        centres.append(centre.where(running[..., -1:] > 0, centres[0] if centres else 0))
    return torch.stack(centres, 2)


def _margins(k: int, device: torch.device) -> Tensor:
    """``[k, k - 1]``, from the centres' squared norms to the offsets of the planes that part them from the first.

    It holds a margin that sends a point as near to two centres, up to rounding, to the first of them.
    """
    eye = torch.eye(k, dtype=torch.float64, device=device)
    return -0.5 * (eye[:, 1:] - eye[:, :1] + 1e-12 * torch.arange(1, k, dtype=eye.dtype, device=device))


def _assign(lifted: Tensor, weights: Tensor, centres: Tensor, margins: Tensor) -> Tensor:
    """Membership ``[B, M, k - 1, N]`` of all clusters but the first, which holds the remaining points."""
    offsets = torch.linalg.vecdot(centres, centres) @ margins
    planes = torch.cat([centres[:, :, 1:] - centres[:, :, :1], offsets[..., None]], -1)
    gain = torch.bmm(planes.flatten(1, 2), lifted).view(*planes.shape[:3], lifted.shape[2])
    if centres.shape[2] > 2:
        gain *= torch.arange(gain.shape[2], device=gain.device)[:, None] == gain.argmax(2, keepdim=True)
    return gain.gt_(0).mul_(weights[:, :, None])


def _cluster_sums(lifted: Tensor, members: Tensor, totals: Tensor) -> Tensor:
    sums = torch.bmm(members.flatten(1, 2), lifted.mT).view(*members.shape[:3], lifted.shape[1])
    others = sums if sums.shape[2] == 1 else sums.sum(2, keepdim=True)
    return torch.cat([totals[:, :, None] - others, sums], 2)


def _lloyd(lifted: Tensor, weights: Tensor, totals: Tensor, centres: Tensor, limit: Tensor, iterations: int) -> Tensor:
    """Subsets that have converged are frozen, and dropped now and then; how often changes no result."""
    sets, subsets = (torch.arange(size, device=centres.device) for size in limit.shape)
    result, limit = centres.clone(), limit.clamp(min=1e-20).sqrt_()[..., None, None]
    moving = torch.ones_like(limit, dtype=torch.bool)
    margins = _margins(centres.shape[2], centres.device)
    eager = is_synchronous(centres.device)
    for iteration in range(1, iterations + 1):
        sums = _cluster_sums(lifted, _assign(lifted, weights, centres, margins), totals)
        sizes = sums[..., -1:]
        moved = sums[..., :-1] / sizes
        looks, steps = eager or iteration % LOOK_EVERY == 0 or iteration == iterations, moving
        if not looks:  # a subset with an empty cluster stands still until the next look
            steps = moving & sizes.all(2, keepdim=True)
        elif not eager or not sizes.all():
            moved = _refill_empty(moved, centres, lifted[:, :-1].mT, weights)
        shift = torch.linalg.vector_norm(moved - centres, dim=(2, 3), keepdim=True)
        centres = moved.where(steps, centres)
        moving &= shift > limit if looks else (shift > limit) | ~steps
        if not looks:
            continue
        axis = int(sets.numel() == 1)
        unfinished = moving.any(1 - axis).nonzero()[:, 0]
        if not unfinished.numel():
            break
        if unfinished.numel() <= moving.shape[axis] * (3 if axis else 2) // 4:
            result[sets[:, None], subsets] = centres
            weights, totals, centres, limit, moving = (
                each.index_select(axis, unfinished) for each in (weights, totals, centres, limit, moving)
            )
            if axis:
                subsets = subsets[unfinished]
            else:
                sets, lifted = sets[unfinished], lifted.mT.index_select(0, unfinished).mT
    result[sets[:, None], subsets] = centres
    return result


def _refill_empty(moved: Tensor, previous: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Move each subset's first empty cluster to the point that lies farthest from every centre."""
    empty = ~moved.isfinite().all(-1)
    centres = previous.where(empty[..., None], moved)
    norms = points.square().sum(-1)
    gaps = squared_to_centres(centres.flatten(1, 2), points, norms).unflatten(1, centres.shape[1:3]).amin(2) * weights
    gap, farthest = gaps.max(-1, keepdim=True)
    refill = empty & (empty.cumsum(-1) == 1) & (gap > 1e-12 * norms.amax(-1)[:, None, None])
    return points.take_along_dim(farthest, 1)[:, :, None].where(refill[..., None], centres)


def cluster_sets(
    sets: PointSets, draws: Tensor, max_iterations: int = MAX_ITERATIONS, tolerance: float = TOLERANCE
) -> Clusters:
    batch, _, dimensions = sets.points.shape
    if not sets.mask.numel():
        zeros = sets.points.new_zeros
        return Clusters(sets.mask.long(), zeros(batch, draws.shape[1], dimensions), zeros(batch))
    found = cluster_subsets(sets.points, sets.mask[:, None], draws, max_iterations, tolerance, with_inertia=True)
    return Clusters(*(each[:, 0] for each in found))


def kmeans(
    x: Array,
    k: int = 2,
    mask: Array | None = None,
    restarts: int = 4,
    generator: torch.Generator | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Clusters:
    """Lloyd's algorithm from k-means++ starts, on ``[*, N, D]`` points with an optional ``[*, N]`` mask.

    A set has converged when its centres' squared movement is under ``tolerance`` times its mean variance.
    Without a ``generator`` the starts are fixed, and the global generator is left alone.

    >>> kmeans(torch.tensor([[0.0], [1.0], [8.0], [9.0]])).inertia
    tensor(1.)
    """
    draws = draw_starts(restarts, k, generator)

    def cluster(sets: PointSets) -> Clusters:
        found = cluster_sets(sets, draws, max_iterations, tolerance)
        return found._replace(centres=found.centres + sets.origin)

    return Clusters(*PointSets.in_chunks(x, mask, cluster))

"""Local outlier scores: LOF, COF and INFLO. About 1 is ordinary, and more is outlying.

All three share these rules:

- A set of ``k`` points or fewer uses all its other points. A lone point scores 1, and padding scores 0.
- More than ``k`` equal points form a pile, whose density is infinite. Its points score 1, and to their
  neighbours they count as having the set's median density, so a pile raises no alarm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

from inkml.ops.devices import is_synchronous
from inkml.ops.distances import INDEX_MASK, distance_factors, rank_keys, squared_distances
from inkml.ops.neighbours import search
from inkml.ops.pointsets import PointSets, block_elements
from inkml.settings import NEIGHBOURS, Backend


@dataclass(frozen=True)
class Graph:
    """Neighbour lists ``[B, k, N]``. A missing neighbour is a link of length 0 from the point to itself."""

    distances: Tensor
    indices: Tensor
    degree: Tensor  # [B, 1]: real neighbours of each point of the set
    mask: Tensor  # [B, N]

    @classmethod
    def of(cls, sets: PointSets, k: int, backend: Backend, dtype: torch.dtype) -> "Graph":
        squared, indices = search(sets, k, backend)
        distances = squared.sqrt_().mT.to(dtype, memory_format=torch.contiguous_format).contiguous()
        indices, mask = indices.mT.contiguous(), sets.mask
        degree = (mask.sum(1, keepdim=True) - 1).clamp(0, indices.shape[1])
        if not is_synchronous(mask.device) or k >= mask.shape[1] or not mask.all():
            own = torch.arange(mask.shape[1], device=mask.device)
            real = (torch.arange(indices.shape[1], device=mask.device) < degree)[..., None] & mask[:, None]
            distances, indices = distances.where(real, 0), indices.where(real, own)
        return cls(distances, indices, degree, mask)

    @cached_property
    def k_distance(self) -> Tensor:
        return self.distances.amax(1)

    @cached_property
    def radius(self) -> Tensor:
        return self.with_piles_levelled(self.k_distance)

    def with_piles_levelled(self, spread: Tensor) -> Tensor:
        measurable = self.mask & (self.k_distance > 0)
        if is_synchronous(spread.device) and not (self.mask & ~measurable).any():
            return spread.where(measurable, 1)
        median = spread.where(measurable, torch.nan).nanmedian(1, keepdim=True).values
        return spread.where(measurable, median.nan_to_num(1))

    def at_neighbours(self, values: Tensor) -> Tensor:
        return values[:, None].expand_as(self.indices).gather(2, self.indices)

    def neighbour_mean(self, values: Tensor) -> Tensor:
        """The mean of ``[B, k, N]`` values over the real neighbours."""
        real = torch.arange(values.shape[1], device=values.device) < self.degree
        return values.mul_((real.to(values.dtype) / self.degree.clamp(min=1))[..., None]).sum(1)

    def finish(self, scores: Tensor) -> Tensor:
        return scores.where(self.k_distance > 0, 1).where(self.mask, 0)


def lof_from_graph(graph: Graph) -> Tensor:
    reach = graph.neighbour_mean(graph.at_neighbours(graph.radius).clamp_(min=graph.distances))
    return graph.finish(reach * graph.neighbour_mean(graph.at_neighbours(1 / reach)))


def inflo_from_graph(graph: Graph) -> Tensor:
    density = 1 / graph.radius
    # q lists p unless p ranks behind q's last neighbour. Distances computed from the two ends may differ in
    # their last digits, so links about as long as q's radius are looked up in q's list.
    margin = graph.distances / graph.at_neighbours(graph.k_distance.clamp(min=1e-30))
    margin -= 1
    doubtful = margin.abs().lt_(1e-5).bool().flatten().nonzero()[:, 0]
    one_way = margin.gt_(0)
    k, count = margin.shape[1:]
    listed = graph.indices.mT[doubtful // (k * count), graph.indices.take(doubtful)]
    one_way.put_(doubtful, (listed != (doubtful % count)[:, None]).all(1).to(density.dtype))
    one_way *= graph.mask[:, None]
    targets = graph.indices.flatten(1)
    size = graph.degree + torch.zeros_like(density).scatter_add_(1, targets, one_way.flatten(1))
    total = graph.neighbour_mean(graph.at_neighbours(density)) * graph.degree
    total.scatter_add_(1, targets, one_way.mul_(density[:, None]).flatten(1))
    return graph.finish(total / size / density)


def cof_from_graph(graph: Graph, chaining: Tensor) -> Tensor:
    chaining = graph.with_piles_levelled(chaining)
    return graph.finish(chaining / graph.neighbour_mean(graph.at_neighbours(chaining)))


def chaining_distance(first_step: Tensor, step_from: Callable[[Tensor], Tensor], degree: Tensor) -> Tensor:
    """The average chaining distance ``[R]`` of many neighbourhoods, linked in Prim's order.

    Args:
        first_step: ``[k, R]`` float64 distances from each point to its neighbours.
        step_from: given a neighbour's slot ``[1, R]``, its ``[k, R]`` distances to all the slots.
        degree: ``[R]`` real neighbours; they fill the first slots.
    """
    k, done = len(first_step), torch.iinfo(torch.int64).max
    # Keys carry the slot, so a plain minimum also says where it is, and ties go to the nearer neighbour.
    slots = torch.arange(k, device=degree.device)[:, None]
    closed = torch.where(slots < degree, 0, done)
    gaps = rank_keys(first_step.contiguous(), slots)
    total = torch.zeros_like(first_step[0])
    for linked in range(k):
        best = (gaps | closed).amin(0, keepdim=True)
        slot = (best & INDEX_MASK).clamp_(max=k - 1)
        total += (best[0] & ~INDEX_MASK).view(torch.float64).where(linked < degree, 0) * (degree - linked)
        closed.scatter_(0, slot, done)
        torch.minimum(gaps, rank_keys(step_from(slot), slots), out=gaps)
    return total * 2 / (degree * (degree + 1)).clamp(min=1)


def _chaining_of_sets(graph: Graph, points: Tensor) -> Tensor:
    batch, k, count = graph.indices.shape
    members = (graph.indices + count * torch.arange(batch, device=points.device)[:, None, None]).mT.reshape(-1, k)
    first_step, degree = graph.distances.mT.reshape(-1, k), graph.degree.expand(-1, count).flatten()
    flat = points.flatten(0, 1)

    def chain(rows: Tensor) -> Tensor:
        among = squared_distances(*distance_factors(flat[members[rows]] - flat[rows, None])).sqrt_()
        each = torch.arange(len(rows), device=rows.device)
        return chaining_distance(first_step[rows].T, lambda slot: among[each, slot[0]].T.contiguous(), degree[rows])

    step = max(1, 8 * block_elements(points.device) // (k * max(k, points.shape[2])))
    return torch.cat([chain(rows) for rows in torch.arange(len(flat), device=flat.device).split(step)]).view(batch, -1)


FORMULAS: dict[str, Callable[[Graph, Tensor], Tensor]] = {
    "lof": lambda graph, _: lof_from_graph(graph),
    "cof": lambda graph, points: cof_from_graph(graph, _chaining_of_sets(graph, points)),
    "inflo": lambda graph, _: inflo_from_graph(graph),
}


def scores_of_sets(sets: PointSets, names: Sequence[str], k: int, backend: Backend) -> list[Tensor]:
    """``[B, N]`` for each name, from one search."""
    graph = Graph.of(sets, k, backend, torch.float64 if "cof" in names else sets.dtype)  # COF ranks distances again
    return [FORMULAS[name](graph, sets.points) if sets.mask.numel() else sets.mask.double() for name in names]


def _score(name: str, x: Tensor, k: int, mask: Tensor | None, backend: Backend) -> Tensor:
    return PointSets.in_chunks(x, mask, lambda sets: scores_of_sets(sets, [name], k, backend))[0]


def lof(x: Tensor, k: int = NEIGHBOURS, mask: Tensor | None = None, backend: Backend = "auto") -> Tensor:
    """Local outlier factor, ``[*, N, D] -> [*, N]``.

    ``LOF(p) = mean(lrd(o) for o in kNN(p)) / lrd(p)``, where ``1 / lrd(p)`` is the mean over ``kNN(p)`` of
    ``max(d(p, o), k-distance(o))``.

    >>> lof(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), k=1)
    tensor([1., 1., 1., 7.])
    """
    return _score("lof", x, k, mask, backend)


def cof(x: Tensor, k: int = NEIGHBOURS, mask: Tensor | None = None, backend: Backend = "auto") -> Tensor:
    """Connectivity-based outlier factor, ``[*, N, D] -> [*, N]``.

    ``COF(p) = ac(p) / mean(ac(o) for o in kNN(p))``. ``ac(p)`` grows a tree from ``p`` over its neighbours, always
    adding the one nearest to the tree, and weighs the i-th edge by ``2 (k + 1 - i) / (k (k + 1))``.

    >>> cof(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), k=2)
    tensor([1., 1., 1., 5.])
    """
    return _score("cof", x, k, mask, backend)


def inflo(x: Tensor, k: int = NEIGHBOURS, mask: Tensor | None = None, backend: Backend = "auto") -> Tensor:
    """Influenced outlierness (Luo eq. 4-7, with no pruning), ``[*, N, D] -> [*, N]``.

    ``INFLO(p) = mean(den(o) for o in kNN(p) | RNN(p)) / den(p)``, where ``den = 1 / k-distance``.

    >>> inflo(torch.tensor([[0.0], [1.0], [2.0], [6.0]]), k=1)
    tensor([1.0000, 1.0000, 0.6250, 4.0000])
    """
    return _score("inflo", x, k, mask, backend)


class _OutlierScore(nn.Module):
    score: ClassVar[Callable[..., Tensor]]

    def __init__(self, k: int = NEIGHBOURS, backend: Backend = "auto") -> None:
        super().__init__()
        self.k, self.backend = k, backend

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return type(self).score(x, self.k, mask, self.backend)


class LOF(_OutlierScore):
    """`lof` as a module."""

    score = lof


class COF(_OutlierScore):
    """`cof` as a module."""

    score = cof


class INFLO(_OutlierScore):
    """`inflo` as a module."""

    score = inflo

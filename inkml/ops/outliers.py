"""Local outlier scores: LOF, COF and INFLO. About 1 is ordinary, and more is outlying.

All three share these rules:

- A set of ``k`` points or fewer uses all its other points. A lone point scores 1, and padding scores 0.
- More than ``k`` equal points form a pile, whose density is infinite. Its points score 1, and to their
  neighbours they count as having the set's median density, so a pile raises no alarm.
- Scores carry gradients to points that require them, with each point's neighbours and chain held fixed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from inkml.ops.devices import is_synchronous
from inkml.ops.distances import FAR, INDEX_MASK, distance_factors, least, rounded_keys, squared_distances
from inkml.ops.neighbours import search
from inkml.ops.pointsets import Array, PointSets, block_elements
from inkml.settings import NEIGHBOURS, Backend

NAMES = ("lof", "cof", "inflo")


@dataclass(frozen=True)
class Graph:
    """Neighbour lists ``[B, k, N]``. A missing neighbour is a link of length 0 from the point to itself."""

    distances: Tensor
    indices: Tensor
    degree: Tensor  # [B, 1]: real neighbours of each point of the set
    mask: Tensor  # [B, N]
    known_one_way: Tensor | None = None

    @classmethod
    def of(cls, sets: PointSets, k: int, backend: Backend, dtype: torch.dtype) -> Graph:
        squared, indices = search(sets, k, backend)
        distances = squared.sqrt_().mT.to(dtype, memory_format=torch.contiguous_format).contiguous()
        graph = cls.padded(distances, indices.mT.contiguous(), sets.mask)
        if sets.attached is None:
            return graph
        return replace(graph, distances=sets.distances_between(graph.indices).to(dtype).where(graph.distances > 0, 0))

    @classmethod
    def padded(cls, distances: Tensor, indices: Tensor, mask: Tensor) -> Graph:
        """From lists in which only the links of real points to real points mean anything."""
        graph = cls(distances, indices, (mask.sum(1, keepdim=True) - 1).clamp(0, indices.shape[1]), mask)
        if is_synchronous(mask.device) and indices.shape[1] < mask.shape[1] and mask.all():
            return graph
        own, real = torch.arange(mask.shape[1], device=mask.device), graph.is_link
        return replace(graph, distances=distances.where(real, 0), indices=indices.where(real, own))

    @property
    def is_link(self) -> Tensor:
        slots = torch.arange(self.indices.shape[1], device=self.mask.device)
        return (slots < self.degree)[..., None] & self.mask[:, None]

    def with_directions(self, one_way: Tensor) -> Graph:
        return replace(self, known_one_way=one_way.to(self.distances.dtype))

    @torch.no_grad()
    def one_way(self) -> Tensor:
        """1 for each link whose far end does not list the point in turn."""
        if self.known_one_way is not None:
            return self.known_one_way
        # q lists p unless p ranks behind q's last neighbour. Distances computed from the two ends may differ in
        # their last digits, so links about as long as q's radius are looked up in q's list.
        margin = (self.distances / self.at_neighbours(self.k_distance.clamp(min=1e-30))).contiguous().sub_(1)
        doubtful = margin.abs().lt_(1e-5).bool().flatten().nonzero()[:, 0]
        one_way, (k, count) = margin.gt_(0), margin.shape[1:]
        listed = self.indices.mT[doubtful // (k * count), self.indices.flatten()[doubtful]]
        one_way.view(-1)[doubtful] = (listed != (doubtful % count)[:, None]).all(1).to(one_way.dtype)
        return one_way.mul_(self.mask[:, None])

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
        # CUDA's own median refuses to run where algorithms must be deterministic.
        count = measurable.sum(1, keepdim=True)
        median = spread.where(measurable, torch.inf).sort(1).values.gather(1, (count - 1).clamp(min=0) // 2)
        return spread.where(measurable, median.where(count > 0, 1))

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
    reach = reach.where(graph.degree > 0, 1)
    return graph.finish(reach * graph.neighbour_mean(graph.at_neighbours(1 / reach)))


def inflo_from_graph(graph: Graph) -> Tensor:
    density, one_way, targets = 1 / graph.radius, graph.one_way(), graph.indices.flatten(1)
    size = graph.degree + torch.zeros_like(density).scatter_add_(1, targets, one_way.flatten(1))
    total = graph.neighbour_mean(graph.at_neighbours(density)) * graph.degree
    total.scatter_add_(1, targets, (one_way * density[:, None]).flatten(1))
    return graph.finish(total / size.clamp_(min=1) / density)


def cof_from_graph(graph: Graph, chaining: Tensor) -> Tensor:
    chaining = graph.with_piles_levelled(chaining)
    return graph.finish(chaining / graph.neighbour_mean(graph.at_neighbours(chaining)).where(graph.degree > 0, 1))


def _chain(first_step: Tensor, step_from: Callable[[Tensor], Tensor], degree: Tensor) -> tuple[Tensor, Tensor]:
    """Link many neighbourhoods in Prim's order, and give each edge's length and the slot it reaches, ``[k, R]``.

    Args:
        first_step: ``[k, R]`` `rounded_keys` of the squared distances from each point to its neighbours.
        step_from: given a neighbour's slot ``[1, R]``, its ``[k, R]`` keys to all the slots.
        degree: ``[R]`` real neighbours; they fill the first slots. The edges after them have length 0.
    """
    k, done = len(first_step), torch.iinfo(torch.int64).max
    # Keys carry the slot, so a plain minimum also says where it is, and ties go to the nearer neighbour.
    slots = torch.arange(k, device=degree.device)[:, None]
    tags, gaps = torch.where(slots < degree, slots, done), first_step.contiguous()
    edges = [least(gaps | tags)]
    for _ in range(k - 1):
        slot = (edges[-1][None] & INDEX_MASK).clamp_(max=k - 1)
        torch.minimum(gaps, step_from(slot), out=gaps)
        edges.append(least(gaps | tags.scatter_(0, slot, done)))
    keys = torch.stack(edges).mul_(slots < degree)
    return (keys & ~INDEX_MASK).view(torch.float64).sqrt_(), keys & INDEX_MASK


def _chaining_distance(edges: Tensor, degree: Tensor) -> Tensor:
    """The weighted mean of ``[k, R]`` edges in the order of their chain."""
    weights = (degree - torch.arange(len(edges), device=degree.device)[:, None]).clamp_(min=0)
    return (edges * weights).sum(0) * 2 / (degree * (degree + 1)).clamp(min=1)


def chaining_in_table(table: Tensor, rows: Tensor, members: Tensor, degree: Tensor) -> Tensor:
    """Chaining distances ``[R]`` for some ``rows`` of a stack of square tables of `rounded_keys`, ``[B * U, U]``.

    ``members`` ``[k, R]`` are the columns of each row's neighbours.
    """
    size, flat = table.shape[1], table.flatten()

    def chain(rows: Tensor, members: Tensor, degree: Tensor) -> Tensor:
        rows, members = rows.int(), members.int().contiguous()
        first_row = rows // size * size

        def from_rows(origins: Tensor) -> Tensor:
            return flat.index_select(0, (members + origins * size).flatten()).view_as(members)

        edges = _chain(from_rows(rows), lambda slot: from_rows(members.gather(0, slot).add_(first_row)), degree)[0]
        return _chaining_distance(edges, degree)

    step = max(1, block_elements(table.device) // (2 * len(members)))
    return torch.cat(list(map(chain, rows.split(step), members.split(step, 1), degree.split(step), strict=True)))


def _chaining_of_sets(sets: PointSets, graph: Graph) -> Tensor:
    (batch, k, count), flat = graph.indices.shape, sets.points.flatten(0, 1)
    neighbours = graph.indices.mT.reshape(-1, k)
    first_step, degree = graph.distances.detach().mT.reshape(-1, k).square(), graph.degree.expand(-1, count).flatten()

    def chain(rows: Tensor) -> tuple[Tensor, ...]:
        own, members = rows[:, None] % count, neighbours[rows]
        among = squared_distances(*distance_factors(flat[members + (rows[:, None] - own)] - flat[rows, None]))
        keys, each = rounded_keys(among), torch.arange(len(rows), device=rows.device)
        edges, order = _chain(rounded_keys(first_step[rows].T), lambda slot: keys[each, slot[0]].T, degree[rows])
        if sets.attached is None:
            return (edges.T,)
        # Each edge starts from the nearest of the point and the neighbours linked before.
        turn = order.T
        before = among[each[:, None, None], turn[..., None], turn[:, None]]
        before.masked_fill_(torch.ones_like(before[0], dtype=torch.bool).triu_(), FAR)
        start = torch.cat([first_step[rows].gather(1, turn)[..., None], before], 2).argmin(2)
        return members.gather(1, turn), torch.cat([own, members.gather(1, turn)], 1).gather(1, start)

    step = max(1, 8 * block_elements(flat.device) // (k * max(k, flat.shape[1])))
    parts = [
        torch.cat(each)
        for each in zip(*map(chain, torch.arange(len(flat), device=flat.device).split(step)), strict=True)
    ]
    if sets.attached is not None:
        parts = [sets.distances_between(*(each.view(batch, count, k).mT for each in parts)).mT.reshape(-1, k)]
    return _chaining_distance(parts[0].T, degree).view(batch, -1)


def score_of(name: str, graph: Graph, chaining: Callable[[Graph], Tensor]) -> Tensor:
    if name == "cof":
        return cof_from_graph(graph, chaining(graph))
    return lof_from_graph(graph) if name == "lof" else inflo_from_graph(graph)


def scores_of_sets(sets: PointSets, names: Sequence[str], k: int, backend: Backend) -> list[Tensor]:
    """``[B, N]`` for each name, from one search."""
    graph = Graph.of(sets, k, backend, torch.float64 if "cof" in names else sets.dtype)  # COF ranks distances again
    if not sets.mask.numel():
        return [graph.distances.sum(1) for _ in names]
    return [score_of(name, graph, partial(_chaining_of_sets, sets)) for name in names]


def _score(name: str, x: Array, k: int, mask: Array | None, backend: Backend) -> Tensor:
    return PointSets.in_chunks(x, mask, lambda sets: scores_of_sets(sets, [name], k, backend))[0]


def lof(x: Array, k: int = NEIGHBOURS, mask: Array | None = None, backend: Backend = "auto") -> Tensor:
    """Local outlier factor, ``[*, N, D] -> [*, N]``.

    ``LOF(p) = mean(lrd(o) for o in kNN(p)) / lrd(p)``, where ``1 / lrd(p)`` is the mean over ``kNN(p)`` of
    ``max(d(p, o), k-distance(o))``.

    >>> lof(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), k=1)
    tensor([1., 1., 1., 7.])
    """
    return _score("lof", x, k, mask, backend)


def cof(x: Array, k: int = NEIGHBOURS, mask: Array | None = None, backend: Backend = "auto") -> Tensor:
    """Connectivity-based outlier factor, ``[*, N, D] -> [*, N]``.

    ``COF(p) = ac(p) / mean(ac(o) for o in kNN(p))``. ``ac(p)`` grows a tree from ``p`` over its neighbours, always
    adding the one nearest to the tree, and weighs the i-th edge by ``2 (k + 1 - i) / (k (k + 1))``.

    >>> cof(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), k=2)
    tensor([1., 1., 1., 5.])
    """
    return _score("cof", x, k, mask, backend)


def inflo(x: Array, k: int = NEIGHBOURS, mask: Array | None = None, backend: Backend = "auto") -> Tensor:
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

    def forward(self, x: Array, mask: Array | None = None) -> Tensor:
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

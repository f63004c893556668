"""A run of overlapping windows that share one distance matrix."""

from functools import cached_property

import torch
from torch import Tensor

from inkml.ops.criteria import mean_gap
from inkml.ops.distances import FAR, INDEX_MASK, distance_factors, rank_keys, smallest, squared_distances
from inkml.ops.outliers import Graph, chaining_distance
from inkml.ops.pointsets import block_elements

MAX_POINTS = 1 << 12
P2P_GROUPS = (16, 4, 1)  # windows that share a minimum


def extend_distances(known: Tensor, points: Tensor) -> Tensor:
    """Squared distances among ``points``, given those among the first few, and stored in the same type.

    A point is `FAR` from itself.
    """
    count, kept = len(points), min(len(known), len(points))
    left, right = distance_factors(points - points.mean(0))
    squared = known.new_empty(count, count)
    squared[:kept, :kept] = known[:kept, :kept]
    step = max(32, block_elements(points.device) // (2 * count))
    for first in range(kept, count, step):
        rows = slice(first, first + step)
        squared[rows, : rows.stop] = squared_distances(left[rows], right[: rows.stop])
        squared[:first, rows] = squared[rows, :first].T
    return squared.fill_diagonal_(min(FAR, torch.finfo(squared.dtype).max))


class WindowBlock:
    """Non-empty windows, given as a ``[W, U]`` mask, over points with ``[U, U]`` squared distances.

    Results are laid out ``[W, U]``, with a place for every point of the block in every window.
    """

    def __init__(self, squared: Tensor, mask: Tensor, k: int, dtype: torch.dtype) -> None:
        self.squared, self.mask, self.dtype = squared, mask, dtype
        self.k = min(k, len(squared))
        self.own = torch.arange(len(squared), device=squared.device)

    @cached_property
    def starts(self) -> Tensor:
        return self.mask.view(torch.uint8).argmax(1)

    @cached_property
    def stops(self) -> Tensor:
        return self.starts + self.mask.sum(1)

    @cached_property
    def graph(self) -> Graph:
        """Each window's exact neighbour lists, filtered from one candidate list a point."""
        count, k = len(self.own), self.k
        smallest_share = int((self.stops - self.starts).min().clamp(min=1)) / count
        width = min(count, 16 * round((1.25 * k / smallest_share + 14) / 16))
        step = max(1, block_elements(self.own.device) // count)
        candidates = torch.cat([smallest(rank_keys(rows, self.own), width) for rows in self.squared.split(step)])
        candidates &= INDEX_MASK
        lengths = self.squared.gather(1, candidates).sqrt_().to(self.dtype)

        # Candidates outside the window are sorted behind the rest.
        order = self._outside(candidates.int())
        order |= torch.arange(width, dtype=torch.int32, device=order.device)
        slots = smallest(order, k).mT.contiguous()
        short = self.mask & (slots[:, -1] >= width - (width == count))
        places = slots.clamp_(max=width - 1).add_((self.own * width).int()).flatten()
        indices = candidates.flatten().index_select(0, places).view(slots.shape)
        distances = lengths.flatten().index_select(0, places).view(slots.shape)

        windows, points = short.nonzero(as_tuple=True)
        for w, p in zip(windows.split(step), points.split(step), strict=True):
            squared = self.squared[p].masked_fill_(~self.mask[w], FAR)
            found = smallest(rank_keys(squared, self.own), k) & INDEX_MASK
            squared = squared.gather(1, found)
            indices[w, :, p] = found.where(squared < FAR, p[:, None])
            distances[w, :, p] = squared.where(squared < FAR, 0).sqrt_().to(self.dtype)
        return Graph(distances, indices, (self.stops - self.starts - 1).clamp(0, k)[:, None], self.mask)

    def _outside(self, indices: Tensor) -> Tensor:
        """``[W, *indices.shape]``: 0 where the index lies in the window, else at least ``MAX_POINTS``."""
        # One addition makes both comparisons, each in its own half of an int32.
        bounds = ((self.starts - 1 + MAX_POINTS << 16) + MAX_POINTS - self.stops).int()
        return (indices - (indices << 16) + bounds[:, None, None]).bitwise_and_(MAX_POINTS << 16 | MAX_POINTS)

    def chaining(self) -> Tensor:
        """COF's chaining distances, computed once for as long as a point keeps its neighbours."""
        graph, count = self.graph, len(self.own)
        fresh = self.mask.clone()
        fresh[1:] &= (graph.indices[1:] != graph.indices[:-1]).any(1) | ~self.mask[:-1]
        table = self.squared.sqrt().fill_diagonal_(0).flatten()

        def chain(windows: Tensor, points: Tensor) -> Tensor:
            members = graph.indices[windows, :, points].T.int().contiguous()

            def from_points(origins: Tensor) -> Tensor:
                return table.index_select(0, (members + origins * count).flatten()).view_as(members)

            degree = graph.degree[windows, 0]
            return chaining_distance(from_points(points), lambda slot: from_points(members.gather(0, slot)), degree)

        chaining = torch.zeros_like(graph.k_distance)
        step = max(1, block_elements(table.device) // (4 * self.k))
        chaining[fresh] = torch.cat([chain(*rows.T) for rows in fresh.nonzero().split(step)]).to(self.dtype)
        latest = (fresh * torch.arange(len(fresh), device=fresh.device)[:, None]).cummax(0).values
        return chaining.gather(0, latest)

    def p2p(self, labels: Tensor) -> Tensor:
        """P2P distances ``[W]`` for ``[W, U]`` labels: 0, 1, or -1 outside the window."""
        side = (labels.to(torch.int8) * 2 - 1) * self.mask
        swapped = (((side[1:] * side[:-1]).sum(1) < 0).cumsum(0) % 2).to(side.dtype)
        side[1:] *= 1 - 2 * swapped[:, None]
        # Neighbouring windows have nearly the same clusters: the minimum over what they share is taken once.
        padded = torch.cat([side, side[-1:].expand(-len(side) % P2P_GROUPS[0], -1)])
        unseen, table = torch.stack([padded < 0, padded > 0], 1), self.squared.to(self.dtype)
        nearest = table.new_full((1, *unseen.shape[1:]), torch.inf)
        for size in P2P_GROUPS:
            groups = unseen.unflatten(0, (-1, size))
            shared = groups.view(torch.uint8).amin(1).bool()
            groups ^= shared[:, None]
            nearest = _minimum_over(table, shared, nearest.repeat_interleave(len(shared) // len(nearest), 0))
        nearest = nearest[: len(side)]
        return mean_gap(nearest[:, 0].where(side > 0, nearest[:, 1]), self.mask)


def _minimum_over(table: Tensor, chosen: Tensor, least: Tensor) -> Tensor:
    """Lower ``least`` to the column-wise minimum of each ``[*, U]`` choice of rows of a ``[U, U]`` table."""
    count = len(table)
    for pairs in chosen.view(-1, count).nonzero().split(max(1, block_elements(table.device) // count)):
        least.view(-1, count).scatter_reduce_(
            0, pairs[:, :1].expand(-1, count), table.index_select(0, pairs[:, 1]), "amin"
        )
    return least

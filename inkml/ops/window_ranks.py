"""Overlapping windows in fixed-shape tensor steps, none of which makes the host wait. This is the path for GPUs.

Each point ranks all the points of its run, once. A window's neighbours are then the first ranks that it holds, and
finding those takes only integer arithmetic.
"""

from functools import cache, cached_property

import torch
from torch import Tensor

from inkml.ops.criteria import mean_gap
from inkml.ops.distances import FAR, distance_factors, rounded_keys, squared_distances
from inkml.ops.outliers import Graph, chaining_in_table
from inkml.ops.window_runs import Blocks

WORD = 16  # ranks to a word of bits; the upper half of its int32 counts them
LOW_HALF = (1 << WORD) - 1
TOP_EXPONENT, MANTISSA = 2045, 52  # of float64, as stored
RANKS_AT_ONCE = (TOP_EXPONENT + 1) // 2


@cache
def _set_bits(device: torch.device) -> Tensor:
    """At ``WORD * word + n``, the place of the word's n-th highest set bit."""
    places = torch.arange(WORD, dtype=torch.int32, device=device)
    bits = torch.arange(1 << WORD, dtype=torch.int32, device=device)[:, None] >> places & 1
    return (bits * places).sort(descending=True).values.flatten().to(torch.uint8)


class RankedBlocks:
    """``S`` is the size of the longest window, and a window's places in its `Graph` count from its own start."""

    def __init__(self, blocks: Blocks, k: int, dtype: torch.dtype) -> None:
        self.blocks, self.dtype, self.k = blocks, dtype, min(k, blocks.longest)
        self.keys = rounded_keys(squared_distances(*distance_factors(blocks.points)))
        own = self.keys.diagonal(dim1=1, dim2=2).fill_(torch.iinfo(torch.int64).max)  # a point ranks itself last
        ranked, self.order = self.keys.sort(stable=True)  # [B, U, U]: by point and rank
        own.zero_()
        self.squared = ranked.view(torch.float64)
        self.squared[..., -1].zero_()
        self.rank = torch.empty_like(self.order, dtype=torch.int32)  # by point and other point
        self.rank.scatter_(2, self.order, blocks.places.int().expand_as(self.order))

    def _by_rank(self, values: Tensor) -> Tensor:
        """``[B, U, U]``: for each point, the ``[U]`` value at each other point's rank."""
        return values.index_select(0, self.rank.flatten()).view_as(self.rank)

    @cached_property
    def _points(self) -> Tensor:
        """``[B * W, S]``: each window's points, as places in its run."""
        places = self.blocks.places
        return (self.blocks.starts.reshape(-1, 1) + places[: self.blocks.longest]).clamp_(max=len(places) - 1)

    @cached_property
    def _rows(self) -> Tensor:
        """The same as rows of the runs' tables, stacked."""
        batch, size = self.order.shape[:2]
        first = torch.arange(0, batch * size, size, device=self.order.device)
        return (self._points.view(batch, -1) + first[:, None]).view_as(self._points).int()

    def _held_ranks(self) -> Tensor:
        """``[B * W, S, words]``: the ranks that a window holds, as bits, under the count of those bits."""
        (batch, windows), size = self.blocks.starts.shape, len(self.blocks.places)
        words, places = -(-size // WORD), self.blocks.places.expand(batch, -1).contiguous()
        word = self._by_rank(self.blocks.places.int() // WORD).add_(self.blocks.places.int()[:, None] * words)
        bit = self._by_rank((1 << self.blocks.places.int() % WORD) + (1 << WORD))
        # A point enters at one window and leaves at a later one, so the windows' bits are a running sum.
        table = bit.new_zeros(batch, windows + 1, size, words)
        for bounds, change in ((self.blocks.stops, bit), (self.blocks.starts, -bit[..., : self.blocks.last_start])):
            some = slice(change.shape[2])
            window = torch.searchsorted(bounds.contiguous(), places, right=True)[:, None, some]
            table.flatten(1).scatter_add_(1, (word[..., some] + window * (size * words)).flatten(1), change.flatten(1))
        rows = self._points + size * torch.arange(batch * windows, device=table.device)[:, None]
        held = table[:, :-1].cumsum(1, dtype=torch.int32).view(-1, words).index_select(0, rows.flatten())
        return held.unflatten(0, rows.shape)

    def _neighbour_ranks(self) -> Tensor:
        """``[B * W, S, k]``. Those past the size of a window mean nothing."""
        held = self._held_ranks()
        # CUDA sums one long row twenty times as fast as many short ones. Overflow cancels in the difference.
        counts = held.view(torch.int16)[..., 1::2].contiguous()
        running = counts.flatten().cumsum(0, dtype=torch.int16).view_as(counts)
        running -= running[..., :1] - counts[..., :1]
        wanted = torch.arange(1, self.k + 1, dtype=running.dtype, device=held.device)
        word = torch.searchsorted(running, wanted.expand(*held.shape[:2], -1).contiguous())
        from_top = running.gather(2, word.clamp_(max=held.shape[2] - 1)).sub_(wanted).clamp_(min=0)
        entry = from_top.add(held.gather(2, word).bitwise_and_(LOW_HALF), alpha=WORD)
        bit = _set_bits(held.device).index_select(0, entry.flatten()).view_as(word)
        return bit.add(word.short(), alpha=WORD)

    def graph(self, with_directions: bool) -> Graph:
        places, starts = self.blocks.places, self.blocks.starts.reshape(-1, 1)
        sizes = self.blocks.stops.reshape(-1, 1) - starts
        mask, degree = places[: self.blocks.longest] < sizes, (sizes - 1).clamp(0, self.k)
        is_link = (places[: self.k] < degree)[..., None] & mask[:, None]
        ranks = self._neighbour_ranks().mT.contiguous().where(is_link, len(places) - 1)
        links = (ranks + self._rows[:, None] * len(places)).flatten()

        def at_links(values: Tensor) -> Tensor:
            return values.flatten().index_select(0, links).view_as(ranks)

        lengths, indices = at_links(self.squared).sqrt_().to(self.dtype), at_links(self.order).sub_(starts[..., None])
        graph = Graph(lengths, indices, degree, mask)
        if not with_directions:
            return graph
        last = ranks.gather(1, (degree[..., None] - 1).clamp(min=0).expand(-1, 1, ranks.shape[2]))[:, 0]
        rank_there = self.rank.mT.gather(2, self.order)
        rank_there[..., -1].zero_()
        return graph.with_directions(at_links(rank_there) > graph.at_neighbours(last.int()))

    def chaining(self, graph: Graph) -> Tensor:
        """COF's chaining distances ``[B * W, S]``."""
        members = (graph.indices + self.blocks.starts.reshape(-1, 1, 1)).transpose(0, 1).flatten(1)
        degree = graph.degree.expand_as(graph.mask).flatten()
        chaining = chaining_in_table(self.keys.flatten(0, 1), self._rows.flatten(), members, degree)
        return chaining.view_as(graph.mask).to(self.dtype)

    def p2p(self, labels: Tensor) -> Tensor:
        """P2P distances ``[B * W]`` for ``[B, W, U]`` labels: 0, 1, or -1 outside the window."""
        # Each rank weighs a quarter of the one before, so the exponent of a cluster's sum names its nearest point.
        clusters, size = torch.cat([labels == 1, labels == 0], 1).double(), labels.shape[2]
        nearest = torch.full_like(labels, size, dtype=torch.int64)
        for first in reversed(range(0, size, RANKS_AT_ONCE)):
            steps = self.blocks.places - first
            weights = ((TOP_EXPONENT - 2 * steps).clamp_(min=0).mul_(steps >= 0) << MANTISSA).view(torch.float64)
            sums = clusters @ self._by_rank(weights).mT
            ones, zeros = sums.view(torch.int64).chunk(2, 1)
            found = ones.where(labels == 0, zeros) >> MANTISSA
            nearest = (first + (TOP_EXPONENT - found) // 2).where(found > 0, nearest)
        squared = self.squared.gather(2, nearest.clamp(max=size - 1).mT).mT
        return mean_gap(squared.where(nearest < size, FAR), self.blocks.mask).flatten()

"""Overlapping windows in fixed-shape tensor steps, none of which makes the host wait. This is the path for GPUs.

Each point ranks all the points of its run, once. A window's neighbours are then the first ranks that it holds, and
finding those takes only integer arithmetic.
"""

from functools import cache, cached_property

import torch
from torch import Tensor

from inkml.ops.criteria import mean_gap
from inkml.ops.distances import FAR, INDEX_MASK, distance_factors, rank_keys, rounded_keys, smallest, squared_distances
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
    def __init__(self, blocks: Blocks, k: int, dtype: torch.dtype) -> None:
        self.blocks, self.dtype, self.k = blocks, dtype, min(k, len(blocks.places))
        self.squared = squared_distances(*distance_factors(blocks.points))
        keys = rank_keys(self.squared, blocks.places)
        keys.diagonal(dim1=1, dim2=2).bitwise_or_(
            ~INDEX_MASK & torch.iinfo(torch.int64).max
        )  # a point ranks itself last
        self.order = smallest(keys, len(blocks.places)) & INDEX_MASK  # [B, U, U]: by point and rank
        self.rank = torch.empty_like(self.order, dtype=torch.int32)  # by point and other point
        self.rank.scatter_(2, self.order, blocks.places.int().expand_as(self.order))

    def _by_rank(self, values: Tensor) -> Tensor:
        """``[B, U, U]``: for each point, the ``[U]`` value at each other point's rank."""
        return values.index_select(0, self.rank.flatten()).view_as(self.rank)

    def _held_ranks(self) -> Tensor:
        """``[B, W, U, words]``: the ranks that a window holds, as bits, under the count of those bits."""
        (batch, windows), size = self.blocks.starts.shape, len(self.blocks.places)
        words, places = -(-size // WORD), self.blocks.places.expand(batch, -1).contiguous()
        word = self._by_rank(self.blocks.places.int() // WORD).add_(self.blocks.places.int()[:, None] * words)
        bit = self._by_rank((1 << self.blocks.places.int() % WORD) + (1 << WORD)).flatten(1)
        # A point enters at one window and leaves at a later one, so the windows' bits are a running sum.
        table = bit.new_zeros(batch, windows + 1, size, words)
        for bounds, change in ((self.blocks.stops, bit), (self.blocks.starts, -bit)):
            window = torch.searchsorted(bounds.contiguous(), places, right=True)
            table.flatten(1).scatter_add_(1, (word + window[:, None] * (size * words)).flatten(1), change)
        return table[:, :-1].cumsum(1, dtype=torch.int32)

    def _neighbour_ranks(self) -> Tensor:
        """``[B, W, U, k]``. Those past the size of a window mean nothing."""
        held = self._held_ranks()
        counts = held.view(torch.int16)[..., 1::2].cumsum(3, dtype=torch.int16)
        wanted = torch.arange(1, self.k + 1, dtype=counts.dtype, device=held.device)
        word = torch.searchsorted(counts, wanted.expand(*held.shape[:3], -1).contiguous()).clamp_(max=held.shape[3] - 1)
        from_top = counts.gather(3, word).sub_(wanted).clamp_(min=0)
        entry = from_top.add(held.gather(3, word).bitwise_and_(LOW_HALF), alpha=WORD)
        bit = _set_bits(held.device).index_select(0, entry.flatten()).view_as(word)
        return bit.add(word, alpha=WORD)

    def graph(self, with_directions: bool) -> Graph:
        ranks = self._neighbour_ranks()

        def at_links(values: Tensor) -> Tensor:
            return values[:, None].expand(-1, ranks.shape[1], -1, -1).gather(3, ranks).flatten(0, 1).mT

        lengths = self.squared.gather(2, self.order).sqrt_().to(self.dtype)
        graph = Graph.padded(at_links(lengths), at_links(self.order), self.blocks.mask.flatten(0, 1))
        if not with_directions:
            return graph
        last = ranks.flatten(0, 1).gather(2, (graph.degree[..., None] - 1).clamp(min=0).expand(-1, ranks.shape[2], 1))
        rank_there = at_links(self.rank.mT.gather(2, self.order))
        return graph.with_directions((rank_there > graph.at_neighbours(last[..., 0].int())) & graph.is_link)

    def chaining(self, graph: Graph) -> Tensor:
        """COF's chaining distances ``[B * W, U]``."""
        batch, size = self.order.shape[:2]
        rows = torch.arange(batch * size, device=self.order.device).view(batch, 1, size)
        rows = rows.expand_as(self.blocks.mask).flatten()
        members, degree = graph.indices.transpose(0, 1).flatten(1), graph.degree.expand(-1, size).flatten()
        return chaining_in_table(self._keys, rows, members, degree).view(-1, size).to(self.dtype)

    @cached_property
    def _keys(self) -> Tensor:
        return rounded_keys(self.squared).flatten(0, 1)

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
        squared = self.squared.gather(2, self.order.gather(2, nearest.clamp(max=size - 1).mT)).mT
        return mean_gap(squared.where(nearest < size, FAR), self.blocks.mask).flatten()

"""Overlapping windows on a CPU, which does best to skip work point by point.

Each point is measured once against the band of points that share a window with it, and keeps a list of the nearest.
A window takes its neighbours from that list.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from inkml.ops.compiled_search import kernel
from inkml.ops.criteria import mean_gap
from inkml.ops.distances import (
    INDEX_BITS,
    INDEX_MASK,
    distance_factors,
    left_factor,
    rank_keys,
    right_factor,
    rounded_keys,
    smallest,
    squared_distances,
)
from inkml.ops.outliers import Graph, chaining_in_table
from inkml.ops.window_runs import Run

TILE, TILES_TOGETHER = 96, 8  # points whose distances stay in cache; tiles that share an origin
CANDIDATES = 5  # for each neighbour: a window holds about half of a band, and not evenly
NO_KEY = np.iinfo(np.int64).max


class Band:
    """Sorted, non-empty windows over float64 ``[N, D]`` points, of which there are fewer than 2^24."""

    def __init__(self, points: Tensor, starts: np.ndarray, stops: np.ndarray, k: int, dtype: torch.dtype) -> None:
        self.points, self.starts, self.stops, self.k, self.dtype = points, starts, stops, k, dtype
        self.reach = np.maximum.accumulate(stops)
        self.candidates = np.empty((0, 0), np.int64)

    def _around(self, begin: int, end: int) -> tuple[slice, slice]:
        """The windows that may hold some of these points, and the points that they span."""
        windows = slice(self.reach.searchsorted(begin, "right"), self.starts.searchsorted(end))
        is_empty = windows.start >= windows.stop
        return windows, slice(0, 0) if is_empty else slice(self.starts[windows.start], self.reach[windows.stop - 1])

    def _tiles(self, each_pair_once: bool) -> Iterator[tuple[slice, slice, slice, Tensor]]:
        """Rows, their windows, their band, and the squared distances from the rows to the band."""
        height = 2 * TILE if each_pair_once else TILE  # the band is then half as wide
        for first in range(0, len(self.points), TILE * TILES_TOGETHER):
            own = self.points[first : first + TILE * TILES_TOGETHER]
            origin, whole = own.mean(0), self._around(first, first + len(own))[1]
            left, right = left_factor(own - origin), right_factor(self.points[whole] - origin)
            for top in range(0, len(own), height):
                rows = slice(first + top, first + min(top + height, len(own)))
                windows, band = self._around(rows.start, rows.stop)
                band = slice(max(band.start, rows.start), band.stop) if each_pair_once else band
                if band.start < band.stop:
                    columns = slice(band.start - whole.start, band.stop - whole.start)
                    yield rows, windows, band, squared_distances(left[top : top + height], right[columns])

    def measure(self, with_neighbours: bool, labels: Tensor | None, origins: np.ndarray) -> Tensor | None:
        """List each point's candidates, and give the P2P distances for ``[W, U]`` labels that start at ``origins``."""
        width = min(CANDIDATES * self.k + 20, 2 * int((self.stops - self.starts).max()))
        self.candidates = np.full((len(self.points) * with_neighbours, width), NO_KEY)
        # A float's bits sort as it does, and integer minima compile to vector code.
        bits = torch.int64 if self.dtype == torch.float64 else torch.int32
        gaps = None if labels is None else torch.full_like(labels, torch.inf, dtype=self.dtype)
        for rows, windows, band, squared in self._tiles(each_pair_once=not with_neighbours):
            if labels is not None and gaps is not None:
                table, found = squared.to(self.dtype).view(bits).numpy(), gaps[windows].view(bits).numpy()
                bounds = self.starts[windows], self.stops[windows], origins[windows]
                _nearest_of_other_cluster(table, rows.start, band.start, *bounds, labels[windows].numpy(), found)
            if with_neighbours:
                keys = rank_keys(squared, torch.arange(band.start, band.stop))
                keys.diagonal(rows.start - band.start).fill_(NO_KEY)
                self.candidates[rows, : keys.shape[1]] = smallest(keys, min(width, keys.shape[1])).numpy()
        return None if labels is None or gaps is None else mean_gap(gaps, labels >= 0)

    def graph(self, run: Run, with_directions: bool) -> Graph:
        """``[windows, k, run.size]``, after `measure`."""
        starts, stops = self.starts[run.first : run.last], self.stops[run.first : run.last]
        shape, places = (run.windows, min(self.k, run.size), run.size), np.arange(run.begin, run.end)
        squared, indices = torch.empty(shape, dtype=self.dtype), torch.empty(shape, dtype=torch.int64)
        one_way = torch.empty(shape if with_directions else (0, 0, 0), dtype=self.dtype)
        results = squared.numpy(), indices.numpy(), one_way.numpy()
        _neighbours(self.points.numpy(), self.candidates, starts, stops, run.begin, *results)
        mask = torch.from_numpy((places >= starts[:, None]) & (places < stops[:, None]))
        degree = torch.from_numpy(np.minimum(stops - starts - 1, shape[1]))[:, None]
        return Graph(squared.sqrt_(), indices, degree, mask, one_way if with_directions else None)

    def chaining(self, run: Run, graph: Graph) -> Tensor:
        """COF's chaining distances, computed once for as long as a point keeps its neighbours."""
        fresh, points = graph.mask.clone(), self.points[run.begin : run.end]
        fresh[1:] &= (graph.indices[1:] != graph.indices[:-1]).view(torch.uint8).amax(1).bool() | ~graph.mask[:-1]
        table = rounded_keys(squared_distances(*distance_factors(points - points.mean(0))))
        windows, rows = fresh.nonzero(as_tuple=True)
        chaining, members = torch.zeros_like(graph.k_distance), graph.indices[windows, :, rows].T
        chaining[windows, rows] = chaining_in_table(table, rows, members, graph.degree[windows, 0]).to(self.dtype)
        latest = (fresh * torch.arange(len(fresh))[:, None]).cummax(0).values
        return chaining.gather(0, latest)


@kernel
def _nearest_of_other_cluster(
    table: np.ndarray,
    top: int,
    left: int,
    starts: np.ndarray,
    stops: np.ndarray,
    origins: np.ndarray,
    labels: np.ndarray,
    found: np.ndarray,
) -> None:
    """Lower ``found`` from the tile of distances whose corner is at points ``top`` and ``left``."""
    kind, never = table.dtype.type, np.iinfo(table.dtype).max
    barred, lowest = np.empty(table.shape[1], table.dtype), np.empty(table.shape[1], table.dtype)
    rows = np.empty(len(table) + 4, np.uint64)
    # Each pair is met once: a row's minimum is its point's, and its values lower those of the later points.
    for w in range(len(starts)):
        first, stop, origin = max(starts[w], top), stops[w], origins[w]
        own, nearest = labels[w, first - origin : stop - origin], found[w, first - origin : stop - origin]
        for label in range(2):
            count, skipped, shift = 0, np.uint64(first - left), np.uint64(first - top)
            for at in range(min(len(own), top + len(table) - first)):
                rows[count] = at
                count += own[at] == label
            rows[count : count + 3] = rows[max(count - 1, 0)]
            for j in range(len(own)):
                barred[j], lowest[j] = never * (own[j] == label), never
            for at in range(0, count, 4):  # four rows share their loads and stores
                a, b, c, d = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
                p, q, r, s = nearest[a], nearest[b], nearest[c], nearest[d]
                for j in range(len(own)):
                    column, bar = skipped + np.uint64(j), barred[j]
                    e, f = kind(table[shift + a, column] | bar), kind(table[shift + b, column] | bar)
                    g, h = kind(table[shift + c, column] | bar), kind(table[shift + d, column] | bar)
                    p, q, r, s, lowest[j] = min(p, e), min(q, f), min(r, g), min(s, h), min(lowest[j], e, f, g, h)
                nearest[a], nearest[b], nearest[c], nearest[d] = p, q, r, s
            for j in range(len(own)):
                nearest[j] = min(nearest[j], lowest[j])


@kernel
def _neighbours(
    points: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    begin: int,
    squared: np.ndarray,
    indices: np.ndarray,
    one_way: np.ndarray,
) -> None:
    """Fill a `Graph`'s arrays, whose first place is point ``begin``."""
    k, size = squared.shape[1:]
    lists = np.empty((size, k + 1), np.int64)
    lengths = lists.view(np.float64)
    for w in range(len(starts)):
        start, stop = starts[w], stops[w]
        degree = min(k, stop - start - 1)
        for place in range(size):
            point, own, listed = begin + place, lists[place], 0
            if start <= point < stop:
                listed = int(_pick(candidates[point], start, stop, degree, own))
                if listed < degree:
                    listed = _search_window(points, point, start, stop, degree, own)
            own[listed:] = point
        for slot in range(k):
            for place in range(size):
                key = lists[place, slot]
                indices[w, slot, place] = (key & INDEX_MASK) - begin
                squared[w, slot, place] = lengths[place, slot] if key > INDEX_MASK else 0
        for slot in range(one_way.shape[1]):
            for place in range(size):
                key, point = lists[place, slot], begin + place
                other = key & INDEX_MASK
                last = lists[np.uint64(other - begin), np.uint64(max(0, degree - 1))]
                ranks_behind = key ^ other | point > last
                one_way[w, slot, place] = ranks_behind & (last & INDEX_MASK != point) & (other != point)


@kernel
def _pick(candidates: np.ndarray, start: int, stop: int, degree: int, own: np.ndarray) -> np.int64:
    """Copy the first candidates that lie in the window. Each is written and only those advance: no branch."""
    listed = np.uint64(0)
    for key in candidates:
        if listed == np.uint64(degree):
            break
        own[listed] = key
        listed += np.uint64(np.uint64((key & INDEX_MASK) - start) < np.uint64(stop - start))
    return np.int64(listed)


@kernel
def _search_window(points: np.ndarray, point: int, start: int, stop: int, degree: int, own: np.ndarray) -> int:
    """For a point whose candidates lie outside the window, as where another ink begins."""
    own[:degree] = NO_KEY
    for other in range(start, stop):
        distance = 0.0
        for d in range(points.shape[1]):
            gap = points[np.uint64(point), d] - points[np.uint64(other), d]
            distance += gap * gap
        key = (np.float64(distance).view(np.int64) + (1 << INDEX_BITS - 1)) & ~INDEX_MASK | other
        if key < own[degree - 1] and other != point:
            slot = degree - 1
            while slot and own[slot - 1] > key:
                own[slot], slot = own[slot - 1], slot - 1
            own[slot] = key
    return degree


with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
    _nearest_of_other_cluster.enable_caching()
    _neighbours.enable_caching()

"""The neighbour search for many points in few dimensions: a k-d tree, compiled by Numba.

Node 1 is the root, and node ``n`` has children ``2 n`` and ``2 n + 1``, each with half of its points.
"""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from inkml.ops.compiled_search import in_threads, kernel, merge_nearest
from inkml.ops.distances import FAR, INDEX_MASK

LEAF = 128  # points at most
ROOM = 1.3  # of squared distance, for a point whose neighbours lie further than those of the one before
TIE = 1 + 1e-8  # squared distances this close may have the same key


def tree_search(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Squared distances and indices ``[N, k]`` for float64 ``[N, D]`` points; `FAR` where there is none."""
    values = points.cpu().contiguous().numpy()
    tree = _build(values, ((len(values) - 1) // LEAF).bit_length())
    squared, keys = np.full((len(values), k), FAR), np.zeros((len(values), k), np.int64)
    in_threads(lambda first, last: _query(values, *tree, squared, keys, first, last), len(values))
    keys &= INDEX_MASK
    return torch.from_numpy(squared).to(points.device), torch.from_numpy(keys).to(points.device)


@kernel
def _build(points: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points' order leaf by leaf, their ``[D, N]`` coordinates in that order, and ``[nodes, 2, D]`` boxes.

    The coordinates are padded, so that any leaf can be read as `LEAF` points.
    """
    count, dimensions = points.shape
    order, columns, boxes = (
        np.arange(count),
        np.zeros((dimensions, count + LEAF)),
        np.empty((2 << depth, 2, dimensions)),
    )
    for point in range(count):
        for d in range(dimensions):
            columns[d, point] = points[point, d]
    for level in range(depth + 1):
        for at in range(1 << level):
            begin, end, box, widest = at * count >> level, (at + 1) * count >> level, boxes[(1 << level) + at], 0
            for d in range(dimensions):
                low, high = FAR, -FAR
                for value in columns[d, begin:end]:
                    low, high = min(low, value), max(high, value)
                box[0, d], box[1, d] = low, high
                widest = d if high - low > box[1, widest] - box[0, widest] else widest
            if level < depth:
                _partition(columns, order, widest, begin, end - 1, (2 * at + 1) * count >> level + 1)
    return order, columns, boxes


@kernel
def _partition(columns: np.ndarray, order: np.ndarray, axis: int, low: int, high: int, middle: int) -> None:
    """Hoare's selection: no point before ``middle`` lies further along ``axis`` than one from there on."""
    values, seed = columns[axis], low
    while low < high:
        seed = (seed * 48271 + 1) % 2147483647  # a fixed place for the pivot is slow on data that rise and fall
        pivot, i, j = values[low + seed % (high - low + 1)], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for d in range(len(columns)):
                    columns[d, i], columns[d, j] = columns[d, j], columns[d, i]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high


@kernel
def _query(
    points: np.ndarray,
    order: np.ndarray,
    columns: np.ndarray,
    boxes: np.ndarray,
    squared: np.ndarray,
    keys: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Fill the rows of ``order[first:last]``. Each point looks as far as the one before had to, then further."""
    (count, k), leaves = squared.shape, len(boxes) // 2
    pending, gaps, found = np.empty(64, np.int64), np.empty(LEAF), np.empty(3 * k + LEAF, np.uint32)
    exact, merged = np.empty(k + len(found)), np.empty(k + len(found), np.int64)
    place, guess = first, FAR / 2
    while place < last:
        point, home = order[place], leaves + ((place + 1) * leaves - 1) // count
        pending[0], waiting, above, hits, limit = home, 1, home, 0, guess
        while waiting or above > 1:  # the point's own leaf, then ever larger siblings
            if waiting:
                waiting -= 1
                node = pending[waiting]
            else:
                node, above = above ^ 1, above >> 1
            to_box = 0.0
            for d in range(len(columns)):
                to_box += max(boxes[node, 0, d] - columns[d, place], columns[d, place] - boxes[node, 1, d], 0) ** 2
            if to_box <= limit and node < leaves:
                pending[waiting], pending[waiting + 1] = 2 * node, 2 * node + 1
                waiting += 2
            elif to_box <= limit:
                begin, end = (node - leaves) * count // leaves, (node - leaves + 1) * count // leaves
                hits = _list_near(columns, place, begin, end, limit, gaps, found, hits)
                if hits >= 3 * k:
                    merge_nearest(points, point, order, found[:hits], squared[point], keys[point], exact, merged)
                    hits, limit = 0, min(limit, TIE * squared[point, k - 1])
        merge_nearest(points, point, order, found[:hits], squared[point], keys[point], exact, merged)
        if TIE * squared[point, k - 1] <= guess or guess == FAR / 2:
            place, guess = place + 1, min(ROOM * squared[point, k - 1], FAR / 2)
        else:
            squared[point], guess = FAR, min(2 * guess, FAR / 2) if guess and hits > k // 2 else FAR / 2


@kernel
def _list_near(
    columns: np.ndarray, place: int, begin: int, end: int, limit: float, gaps: np.ndarray, found: np.ndarray, hits: int
) -> int:
    """Append the other places from ``begin`` to ``end`` that lie within ``limit``. Only those advance: no branch."""
    for j in range(LEAF):
        gaps[j] = 0
    for d in range(len(columns)):
        own = columns[d, place]
        for j in range(LEAF):
            gaps[j] += (columns[d, np.uint64(begin + j)] - own) ** 2
    if begin <= place < end:
        gaps[place - begin] = 2 * FAR
    for j in range(end - begin):
        found[np.uint64(hits)] = begin + j
        hits += gaps[j] <= limit
    return hits


with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
    _build.enable_caching()
    _query.enable_caching()

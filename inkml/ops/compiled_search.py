"""The CPU's neighbour search, compiled by Numba.

Float32 products rule out most points, with a margin for their rounding. The few that are left are ranked in
float64 by the keys of `distances.rank_keys`, so the result is that of the other back ends.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch
from numba import njit
from torch import Tensor

from inkml.ops.distances import FAR, INDEX_BITS, INDEX_MASK

TILE, QUERIES = 960, 128  # columns and rows that stay in cache together
NEVER = np.float32(1e30)
EPSILON = float(np.finfo(np.float32).eps)
kernel = njit(nogil=True, fastmath=True, error_model="numpy")


def compiled_search(points: Tensor, mask: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Squared distances and indices ``[B, N, k]`` for float64 ``[B, N, D]`` points; `FAR` where there is none."""
    squared, indices = np.full((*mask.shape, k), FAR), np.zeros((*mask.shape, k), np.int64)
    arrays = points.cpu().contiguous().numpy(), mask.cpu().contiguous().numpy(), squared, indices
    in_threads(lambda first, last: _search(*arrays, first, last), mask.numel())
    return torch.from_numpy(squared).to(points.device), torch.from_numpy(indices).to(points.device)


def in_threads(work: Callable[[int, int], None], rows: int) -> None:
    """Share out ``work(first, last)`` among as many threads as torch may use."""
    threads = min(torch.get_num_threads(), 1 + rows // TILE)
    cuts = np.linspace(0, rows, threads + 1).astype(np.int64)
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(work, cuts[:-1], cuts[1:]))


@kernel
def _search(
    points: np.ndarray, mask: np.ndarray, squared: np.ndarray, indices: np.ndarray, first: int, last: int
) -> None:
    """Fill the rows ``first`` to ``last`` of all the sets laid end to end."""
    count = mask.shape[1]
    for at in range(first // count, (last + count - 1) // count):
        present = np.flatnonzero(mask[at])
        begin, end = np.sum(present < first - at * count), np.sum(present < last - at * count)
        if begin < end:
            _search_set(points[at], present, begin, end, squared[at], indices[at])


@kernel
def _search_set(
    points: np.ndarray, present: np.ndarray, begin: int, end: int, squared: np.ndarray, indices: np.ndarray
) -> None:
    k, dimensions = squared.shape[1], points.shape[1]
    tiles, scale = _tiles(points, present)
    width, rounding = tiles.shape[2], 3 * (dimensions + 8) * EPSILON
    queries, scores = np.zeros((QUERIES, tiles.shape[1]), np.float32), _aligned_zeros(4 * width).reshape(4, width)
    keys, norms = np.empty((QUERIES, k), np.int64), np.empty(QUERIES)
    minima = np.empty(min(width, 64 * (1 + k // 28)), np.float32)
    groups, found = np.empty(len(minima) + 1, np.uint32), np.empty(width + 1, np.uint32)
    exact, merged = np.empty(k + width), np.empty(k + width, np.int64)
    for block in range(begin, end, QUERIES):
        rows = min(QUERIES, end - block)
        for row in range(rows):
            own = points[present[block + row]]
            for d in range(dimensions):
                queries[row, d] = -2 * np.float32(own[d] * scale)
            queries[row, dimensions] = 1
            norms[row] = tiles[(block + row) // width, dimensions, (block + row) % width]
        for tile in range(len(tiles)):
            for row in range(rows):
                if row % 4 == 0:
                    _multiply(queries, row, tiles[tile], scores)
                score, point, norm = scores[row % 4], present[block + row], norms[row]
                if (block + row) // width == tile:
                    score[(block + row) % width] = NEVER
                reach = NEVER / 4 if squared[point, k - 1] == FAR else squared[point, k - 1] * scale * scale
                reach = norm + _tighten(score, minima, k, np.float32(reach - norm))
                limit = np.float32(reach - norm + 2 * rounding * (norm + abs(reach)) + 1e-35)
                hits = _list_within(score, minima, limit, groups, found)
                if hits:
                    others = present[tile * width :]
                    merge_nearest(points, point, others, found[:hits], squared[point], keys[row], exact, merged)
        for row in range(rows):
            for slot in range(k):
                if squared[present[block + row], slot] < FAR:
                    indices[present[block + row], slot] = keys[row, slot] & INDEX_MASK


@kernel
def _aligned_zeros(size: int) -> np.ndarray:
    """Float32 that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 16, np.float32)
    first = (64 - np.int64(spare.ctypes.data) % 64) // 4
    return spare[first : first + size]


@kernel
def _tiles(points: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, float]:
    """``[tiles, D + 1 padded, width]`` coordinates and squared norm, scaled into float32's range; and the scale."""
    count, dimensions = (len(present) + TILE - 1) // TILE, points.shape[1]
    width = (len(present) + 64 * count - 1) // (64 * count) * 64
    total = 1e-100
    for point in present:
        for d in range(dimensions):
            total += abs(points[np.uint64(point), d])
    rows, scale = dimensions // 4 * 4 + 4, 1 / total
    tiles = _aligned_zeros(count * rows * width).reshape(count, rows, width)
    tiles[:, dimensions] = NEVER
    for first in range(0, len(present), 16):  # a cache line of each row at a time
        some, tile, left = present[first : first + 16], tiles[first // width], first % width
        for d in range(dimensions):
            line = tile[d, left : left + 16]
            for at in range(len(some)):
                line[at] = points[np.uint64(some[at]), d] * scale
        for at in range(len(some)):
            own, norm = points[some[at]], 0.0
            for d in range(dimensions):
                norm += own[d] * own[d]
            tile[dimensions, left + at] = norm * scale * scale
    return tiles, scale


@kernel
def _multiply(queries: np.ndarray, row: int, tile: np.ndarray, scores: np.ndarray) -> None:
    """``scores = queries[row : row + 4] @ tile``, four dimensions at a time so that operands stay in registers."""
    p, q, r, s = scores[0], scores[1], scores[2], scores[3]
    for j in range(len(p)):
        p[j] = q[j] = r[j] = s[j] = 0
    for d in range(0, len(tile), 4):
        a, b, c, e = (
            _four(queries, row, d),
            _four(queries, row + 1, d),
            _four(queries, row + 2, d),
            _four(queries, row + 3, d),
        )
        for j in range(len(p)):
            w, x, y, z = tile[d, j], tile[d + 1, j], tile[d + 2, j], tile[d + 3, j]
            p[j] += a[0] * w + a[1] * x + a[2] * y + a[3] * z
            q[j] += b[0] * w + b[1] * x + b[2] * y + b[3] * z
            r[j] += c[0] * w + c[1] * x + c[2] * y + c[3] * z
            s[j] += e[0] * w + e[1] * x + e[2] * y + e[3] * z


@kernel
def _four(queries: np.ndarray, row: int, d: int) -> tuple[float, float, float, float]:
    return queries[row, d], queries[row, d + 1], queries[row, d + 2], queries[row, d + 3]


@kernel
def _tighten(score: np.ndarray, minima: np.ndarray, k: int, high: np.float32) -> np.float32:
    """Lower ``high`` while ``k`` scores stay under it. Leaves the minimum of each strided group in ``minima``."""
    size = len(minima)
    for j in range(size):
        minima[j] = score[j]
    for start in range(size, len(score), size):
        part = score[start : start + size]
        for j in range(len(part)):
            minima[j] = part[j] if part[j] < minima[j] else minima[j]
    within = _count(minima, high)
    if within <= k + 2:
        return high
    low, top = NEVER, -NEVER
    for j in range(size):
        low, top = min(low, minima[j]), max(top, minima[j] if minima[j] <= high else -NEVER)
    for _ in range(16):
        middle = low + (top - low) * np.float32(0.4)
        within = _count(minima, middle)
        low, top = (middle, top) if within < k else (low, middle)
        if k <= within <= k + 2:
            break
    return top


@kernel
def _count(values: np.ndarray, limit: np.float32) -> np.int64:
    count = np.int32(0)
    for j in range(len(values)):
        count = np.int32(count + np.int32(values[j] <= limit))
    return np.int64(count)


@kernel
def _list_within(
    score: np.ndarray, minima: np.ndarray, limit: np.float32, groups: np.ndarray, found: np.ndarray
) -> np.int64:
    """List the scores up to ``limit`` in ``found``. Each is written and only hits advance: no branch."""
    if not _count(minima, limit):
        return np.int64(0)
    listed = hits = np.uint64(0)
    for group in range(len(minima)):
        groups[listed] = group
        listed += np.uint64(minima[group] <= limit)
    for start in range(0, len(score), len(minima)):
        for at in range(listed):
            j = np.uint64(start + groups[at])
            if j < len(score):
                found[hits] = j
                hits += np.uint64(score[j] <= limit)
    return np.int64(hits)


@kernel
def merge_nearest(
    points: np.ndarray,
    point: int,
    others: np.ndarray,
    found: np.ndarray,
    squared: np.ndarray,
    keys: np.ndarray,
    exact: np.ndarray,
    merged: np.ndarray,
) -> None:
    """Rank the ``found`` points together with the neighbours so far, and keep the nearest."""
    k, total, bits = len(keys), 0, exact.view(np.int64)
    while total < k and squared[total] < FAR:
        exact[total], merged[total] = squared[total], keys[total]
        total += 1
    kept = total
    for j in found:
        other, distance = np.uint64(others[j]), 0.0
        for d in range(points.shape[1]):
            gap = points[np.uint64(point), d] - points[other, d]
            distance += gap * gap
        exact[total] = distance
        merged[total] = (bits[total] + (1 << INDEX_BITS - 1)) & ~INDEX_MASK | np.int64(other)
        total += kept < k or merged[total] < keys[k - 1]
    if total == kept:
        return
    for at in range(total):
        rank, key = 0, merged[at]
        for rival in range(total):
            rank += merged[rival] < key
        if rank < k:
            squared[rank], keys[rank] = exact[at], key


with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
    _search.enable_caching()

"""Exact nearest and reverse nearest neighbours."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple, get_args

import torch
from torch import Tensor
from torch.nn import functional

from inkml.ops import shortlists
from inkml.ops.distances import (
    FAR,
    INDEX_MASK,
    block_slices,
    distance_factors,
    rank_keys,
    smallest,
    squared_distances,
)
from inkml.ops.pointsets import Array, PointSets, block_elements
from inkml.settings import NEIGHBOURS, Backend

LARGE_SET = 4096
TREE_DIMENSIONS = 6
WORTH_COMPILING = 1 << 18  # pairs of points; loading the kernel takes longer than a small search


class Neighbours(NamedTuple):
    """Nearest first, both ``[*, N, k]``. A missing neighbour has distance infinity and index -1."""

    distances: Tensor
    indices: Tensor


class ReverseNeighbours(NamedTuple):
    """Point ``p`` is a neighbour of ``indices[..., offsets[..., p]:offsets[..., p + 1]]``."""

    indices: Tensor  # [*, N * k], padded with -1
    offsets: Tensor  # [*, N + 1]

    @property
    def counts(self) -> Tensor:
        return self.offsets.diff()


def knn(x: Array, k: int = NEIGHBOURS, mask: Array | None = None, backend: Backend = "auto") -> Neighbours:
    """The ``k`` nearest other points of each point, by Euclidean distance with ties broken by index.

    Every back end is exact, and none holds an ``N x N`` matrix for a large ``N``.

    Args:
        x: points, ``[*, N, D]``.
        mask: ``[*, N]``, false for padding.

    >>> knn(torch.tensor([[0.0], [1.0], [3.0]]), k=1).indices.flatten()
    tensor([1, 0, 1])
    """
    sets = PointSets.of(x, mask)
    squared, indices = search(sets, k, backend)
    squared = functional.pad(squared, (0, k - indices.shape[-1]), value=FAR)
    missing = (squared >= FAR / 2).logical_or_(~sets.mask[..., None])
    indices = functional.pad(indices, (0, k - indices.shape[-1])).masked_fill_(missing, -1)
    return Neighbours(sets.restore(squared.sqrt_().masked_fill_(missing, torch.inf)), sets.restore(indices))


def reverse_knn(
    x: Array, k: int = NEIGHBOURS, mask: Array | None = None, backend: Backend = "auto"
) -> ReverseNeighbours:
    """``RNN(p) = {q : p in kNN(q)}`` (Luo eq. 7), as compressed rows. Arguments as for `knn`.

    >>> reverse_knn(torch.tensor([[0.0], [1.0], [3.0]]), k=1).counts
    tensor([1, 2, 0])
    """
    indices = knn(x, k, mask, backend).indices
    count = indices.shape[-2]
    targets, edges = indices.where(indices >= 0, count).flatten(-2).sort(stable=True)
    points = torch.arange(count + 1, device=indices.device).expand(*indices.shape[:-2], -1).contiguous()
    return ReverseNeighbours((edges // k).where(targets < count, -1), torch.searchsorted(targets, points))


def check_k(k: int) -> None:
    if k < 1:
        raise ValueError(f"expected k >= 1, got {k}")


def check_backend(backend: Backend) -> None:
    if backend not in get_args(Backend):
        raise ValueError(f"expected a back end among {get_args(Backend)}, got {backend!r}")


def search(sets: PointSets, k: int, backend: Backend) -> tuple[Tensor, Tensor]:
    """Squared distances and indices ``[B, N, min(k, N)]``. Only those of real points to real points mean anything."""
    check_k(k)
    check_backend(backend)
    count = sets.points.shape[1]
    if count > INDEX_MASK:
        raise ValueError(f"a set may hold at most {INDEX_MASK} points, got {count}")
    k = max(1, min(k, count))
    backend = _choose_backend(sets.points, k) if backend == "auto" else backend
    if backend == "numba" and sets.mask.numel():
        from inkml.ops.compiled_search import compiled_search

        return compiled_search(sets.points, sets.mask, k)
    if backend == "tree":
        from inkml.ops.tree_search import tree_search

        return _search_each(sets, k, tree_search)
    return _search_each(sets, k, _search_with_faiss) if backend == "faiss" else _search_with_tensors(sets, k)


def _choose_backend(points: Tensor, k: int) -> Backend:
    batch, count, dimensions = points.shape
    if points.device.type == "cpu":
        if count >= LARGE_SET and dimensions <= TREE_DIMENSIONS:
            return "tree"
        # The kernel gains by ruling points out, so there must be many more than k.
        return "numba" if batch * count**2 >= WORTH_COMPILING and count * dimensions**0.25 > 16 * k else "torch"
    if count < LARGE_SET or find_spec("faiss") is None:
        return "torch"
    import faiss

    return "faiss" if faiss.get_num_gpus() else "torch"


def _no_neighbours(sets: PointSets, k: int) -> tuple[Tensor, Tensor]:
    squared = sets.points.new_full((*sets.mask.shape, k), FAR)
    return squared, torch.zeros_like(squared, dtype=torch.int64)


def _search_with_tensors(sets: PointSets, k: int) -> tuple[Tensor, Tensor]:
    (batch, count), (squared, indices) = sets.mask.shape, _no_neighbours(sets, k)
    own = torch.arange(count, device=squared.device)
    left, right = distance_factors(sets.points, sets.mask)
    for some, rows in block_slices(batch, count, count, own.device):
        block = squared_distances(left[some, rows], right[some])
        squared[some, rows], indices[some, rows] = _nearest(block, own[rows], k)
    return squared, indices


def _search_each(
    sets: PointSets, k: int, search_one: Callable[[Tensor, int], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    if len(sets.mask) == 1 and sets.mask.numel() and sets.mask.all():  # which saves a copy
        squared, indices = search_one(sets.points[0], k)
        return squared[None], indices[None]
    squared, indices = _no_neighbours(sets, k)
    for b, mask in enumerate(sets.mask):
        present = mask.nonzero()[:, 0]
        if width := min(k, len(present)):
            squared[b, present, :width], found = search_one(sets.points[b, present], width)
            indices[b, present, :width] = present[found]
    return squared, indices


def _nearest(squared: Tensor, own: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Select from ``[*, M, N]`` distances, whose row ``m`` belongs to point ``own[m]``."""
    squared[..., torch.arange(len(own), device=own.device), own] = FAR
    indices = smallest(rank_keys(squared, torch.arange(squared.shape[-1], device=own.device)), k) & INDEX_MASK
    return squared.gather(-1, indices), indices


def _squared_gaps(points: Tensor, rows: Tensor, origins: Tensor) -> Tensor:
    gaps = points.index_select(0, rows.flatten()).unflatten(0, rows.shape).sub_(origins).square_()
    return gaps @ torch.ones_like(points[0])


def _search_with_faiss(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Rank FAISS's shortlists exactly, widening those that may have missed a neighbour or cut through a tie."""
    index, pending = shortlists.faiss_index(points), torch.arange(len(points), device=points.device)
    squared = points.new_empty(len(points), k)
    indices = torch.empty_like(squared, dtype=torch.int64)
    budget = 64 * block_elements(torch.device("cpu"))
    width = k + 3  # the point itself, and what shows that no tie was cut
    while len(pending) and width <= min(len(points), shortlists.MAX_WIDTH):
        unproven = []
        for rows in pending.split(max(1, min(4096, budget // (width * points.shape[1])))):
            candidates, bound = index(rows, width)
            gaps = _squared_gaps(points, candidates, points[rows, None])
            keys = rank_keys(gaps.masked_fill(candidates == rows[:, None], FAR), candidates)
            indices.index_copy_(0, rows, nearest := smallest(keys, k) & INDEX_MASK)
            exact = _squared_gaps(points, nearest, points[rows, None])  # keys keep only nine digits
            squared.index_copy_(0, rows, exact)
            unproven.append(rows[exact[:, -1] * (1 + 1e-8) >= bound])
        pending, width = torch.cat(unproven), width * 4
    if len(pending):
        left, right = distance_factors(points)
        for rows in pending.split(max(1, budget // len(points))):
            squared[rows], indices[rows] = _nearest(squared_distances(left[rows], right), rows, k)
    return squared, indices

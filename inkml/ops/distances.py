"""Pairwise distances, and the order in which neighbours are ranked."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from inkml.ops.pointsets import block_elements

INDEX_BITS = 24
INDEX_MASK = (1 << INDEX_BITS) - 1
FAR = 1e300  # squared distance to padding: finite, so that a matrix product can carry it


def left_factor(points: Tensor, mask: Tensor | None = None) -> Tensor:
    """``[*, N, D + 2]``, whose product with a transposed `right_factor` is the squared distance.

    The product is biased down by its own rounding error, so after clamping equal points are exactly 0 apart.
    """
    rounding = 4 * (points.shape[-1] + 2) * torch.finfo(points.dtype).eps
    norms = _norms(points, mask).mul_(0.5 * rounding - 0.5)
    return torch.cat([points, norms, torch.full_like(norms, -0.5)], -1).mul_(-2)


def right_factor(points: Tensor, mask: Tensor | None = None) -> Tensor:
    norms = _norms(points, mask)
    return torch.cat([points, torch.ones_like(norms), norms], -1)


def _norms(points: Tensor, mask: Tensor | None) -> Tensor:
    norms = torch.linalg.vector_norm(points, dim=-1, keepdim=True).square_()
    return norms if mask is None else norms.where(mask[..., None], FAR)


def distance_factors(points: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return left_factor(points), right_factor(points, mask)


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Squared distances ``[*, M, N]`` between rows of the two `distance_factors`."""
    return (left @ right.mT).clamp_(min=0)


def block_slices(batch: int, rows: int, columns: int, device: torch.device) -> Iterator[tuple[slice, slice]]:
    """``(sets, rows)`` pieces of bounded size that cover ``[batch, rows, columns]``."""
    budget = block_elements(device)
    row_step = max(1, min(rows, max(32, budget // max(columns, 1))))
    set_step = max(1, budget // (row_step * max(columns, 1)))
    for first_set, first_row in product(range(0, batch, set_step), range(0, rows, row_step)):
        yield slice(first_set, first_set + set_step), slice(first_row, first_row + row_step)


def rank_keys(squared: Tensor, index: Tensor) -> Tensor:
    """Integers that order neighbours by distance, then by index.

    The index replaces the distance's last bits. Distances that agree to nine digits therefore tie, whatever
    rounding a particular batch shape gave them.
    """
    return rounded_keys(squared).bitwise_or_(index)


def rounded_keys(squared: Tensor) -> Tensor:
    """`rank_keys` with room for the index."""
    return (squared.view(torch.int64) + (1 << INDEX_BITS - 1)).bitwise_and_(~INDEX_MASK)


def least(keys: Tensor) -> Tensor:
    """The smallest key of each column. On a CPU, NumPy finds it ten times as fast."""
    return torch.from_numpy(keys.numpy().min(0)) if keys.device.type == "cpu" else keys.amin(0)


def smallest(keys: Tensor, k: int) -> Tensor:
    """The ``k`` smallest keys of each row, in order. May reorder ``keys``."""
    if keys.device.type != "cpu":
        return keys.topk(k, largest=False).values if k < keys.shape[-1] else keys.sort().values
    # NumPy's vectorised selection is several times faster than torch.topk on a CPU.
    rows = keys.numpy()
    if rows.shape[-1] > max(128, 2 * k):
        rows.partition(k - 1)
        rows = rows[..., :k]
    rows.sort()
    return keys[..., :k]

"""Pairwise distances, and the order in which neighbours are ranked."""

from collections.abc import Iterator

import torch
from torch import Tensor

from inkml.ops.pointsets import block_elements

INDEX_BITS = 24
INDEX_MASK = (1 << INDEX_BITS) - 1
FAR = 1e300  # squared distance to padding: finite, so that a matrix product can carry it


def distance_factors(points: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Two ``[*, N, D + 2]`` factors whose product ``left @ right.mT`` is the squared distance.

    The product is biased down by its own rounding error, so after clamping equal points are exactly 0 apart.
    """
    norms = points.square().sum(-1, keepdim=True)
    ones = torch.ones_like(norms)
    rounding = 4 * (points.shape[-1] + 2) * torch.finfo(points.dtype).eps
    far_norms = norms if mask is None else norms.where(mask[..., None], FAR)
    return torch.cat([-2 * points, norms * (1 - rounding), ones], -1), torch.cat([points, ones, far_norms], -1)


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Squared distances ``[*, M, N]`` between rows of the two `distance_factors`."""
    return (left @ right.mT).clamp_(min=0)


def distance_blocks(points: Tensor, mask: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield ``(sets, rows, squared distances)`` in pieces of bounded size that cover ``[B, N, N]``."""
    batch, count = mask.shape
    budget = block_elements(points.device)
    row_step = max(1, min(count, max(32, budget // max(count, 1))))
    set_step = max(1, budget // (row_step * max(count, 1)))
    for first_set in range(0, batch, set_step):
        sets = slice(first_set, first_set + set_step)
        left, right = distance_factors(points[sets], mask[sets])
        for first_row in range(0, count, row_step):
            rows = slice(first_row, min(first_row + row_step, count))
            yield sets, rows, squared_distances(left[:, rows], right)


def rank_keys(squared: Tensor, index: Tensor) -> Tensor:
    """Integers that order neighbours by distance, then by index.

    The index replaces the distance's last bits. Distances that agree to nine digits therefore tie, whatever
    rounding a particular batch shape gave them.
    """
    return (squared.view(torch.int64) + (1 << INDEX_BITS - 1)).bitwise_and_(~INDEX_MASK).bitwise_or_(index)


def smallest(keys: Tensor, k: int) -> Tensor:
    """The ``k`` smallest keys of each row, in order. May reorder ``keys``."""
    if keys.device.type != "cpu":
        return keys.topk(k, largest=False).values
    # NumPy's vectorised selection is several times faster than torch.topk on a CPU.
    rows = keys.numpy()
    if rows.shape[-1] > max(128, 2 * k):
        rows.partition(k - 1)
        rows = rows[..., :k]
    rows.sort()
    return keys[..., :k]

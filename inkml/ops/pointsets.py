"""The one form in which every operation sees its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
import torch
from torch import Tensor

from inkml.settings import NEIGHBOURS

Array = Tensor | np.ndarray

CPU_BLOCK = 1 << 17  # stays in a core's second-level cache
LARGEST_BLOCK = 1 << 26  # a pass over it takes any GPU far longer than the launch, so more would only take memory
ASSUMED_MEMORY = 8 << 30  # of a device that does not say


def float64_device(device: torch.device) -> torch.device:
    """Where float64 work for ``device`` runs: Apple's GPUs have no such type."""
    return torch.device("cpu") if device.type == "mps" else device


def block_elements(device: torch.device) -> int:
    """How many float64 values one step of a chunked computation should hold."""
    if device.type == "cpu":
        return CPU_BLOCK
    properties = getattr(torch.get_device_module(device), "get_device_properties", None)
    return min(LARGEST_BLOCK, (properties(device).total_memory if properties else ASSUMED_MEMORY) // 512)


def sets_per_chunk(points: int, values: int, device: torch.device) -> int:
    """How many sets to work on together, at ``values`` numbers a point."""
    blocks = 4 * torch.get_num_threads() if device.type == "cpu" else 1
    return max(1, blocks * block_elements(device) // max(1, points * values))


@overload
def as_tensor(values: Array) -> Tensor: ...
@overload
def as_tensor(values: None) -> None: ...
def as_tensor(values: Array | None) -> Tensor | None:
    """Any NumPy array will do: read-only, reversed or in another byte order."""
    if isinstance(values, np.ndarray):
        return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))
    return values


def _check(x: Tensor, mask: Tensor | None) -> None:
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(f"expected points of shape [*, N, D] with D > 0, got {list(x.shape)}")
    if mask is not None and (mask.shape != x.shape[:-1] or mask.dtype != torch.bool):
        raise ValueError(f"expected a bool mask of shape {list(x.shape[:-1])}, got {mask.dtype} {list(mask.shape)}")


@dataclass(frozen=True)
class PointSets:
    """A flat batch of centred float64 point sets, with padding set to zero.

    Neither autocast nor TF32 touches float64, so a caller's precision settings cannot change a result.
    """

    points: Tensor  # [B, N, D]
    mask: Tensor  # [B, N]
    origin: Tensor  # [B, 1, D]
    batch_shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    attached: Tensor | None = None  # the points before centring, if they carry gradients

    @classmethod
    def of(cls, x: Array, mask: Array | None = None) -> PointSets:
        x, mask = as_tensor(x), as_tensor(mask)
        _check(x, mask)
        device, flat = float64_device(x.device), (x.shape[:-2].numel(), *x.shape[-2:])
        points = x.detach().to(device).reshape(flat)
        if mask is None:
            keep = torch.ones(*flat[:2], 1, dtype=torch.bool, device=device)
        else:
            keep = mask.to(device).reshape(*flat[:2], 1)
            points = points.where(keep, 0)
        points = points.to(torch.float64, copy=mask is None, memory_format=torch.contiguous_format)
        origin = points.sum(1, keepdim=True) / keep.sum(1, keepdim=True).clamp(min=1)
        if not origin.isfinite().all():
            raise ValueError("points hold NaN or infinity; mask them out")
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        points.addcmul_(origin, keep.double(), value=-1)
        is_attached = x.requires_grad and torch.is_grad_enabled()
        attached = x.to(device).reshape(flat).double().where(keep, 0) if is_attached else None
        return cls(points, keep[..., 0], origin, x.shape[:-2], dtype, x.device, attached)

    @classmethod
    def in_chunks(cls, x: Array, mask: Array | None, work: Callable[[PointSets], Sequence[Tensor]]) -> list[Tensor]:
        """The restored results of ``work``, done on a few sets at a time so that they stay in cache."""
        x, mask = as_tensor(x), as_tensor(mask)
        _check(x, mask)
        flat = x.reshape(x.shape[:-2].numel(), *x.shape[-2:])
        step = sets_per_chunk(x.shape[-2], max(x.shape[-1], NEIGHBOURS), x.device)
        parts = []
        for first in range(0, max(1, len(flat)), step):
            some = slice(first, first + step)
            sets = cls.of(flat[some], None if mask is None else mask.reshape(flat.shape[:2])[some])
            parts.append([sets.restore(result) for result in work(sets)])
        return [torch.cat(each).reshape((*x.shape[:-2], *each[0].shape[1:])) for each in zip(*parts, strict=True)]

    def distances_between(self, ends: Tensor, others: Tensor | None = None) -> Tensor:
        """``[B, M, N]`` distances that carry gradients, from those points to the ``others``, or else to each point.

        Where two points coincide the gradient is 0.
        """
        points = self.attached
        assert points is not None
        offsets = points.shape[1] * torch.arange(len(points), device=points.device)[:, None, None]

        def at(indices: Tensor) -> Tensor:
            return points.flatten(0, 1).index_select(0, (indices + offsets).flatten()).unflatten(0, indices.shape)

        return torch.linalg.vector_norm(at(ends) - (points[:, None] if others is None else at(others)), dim=-1)

    def restore(self, result: Tensor) -> Tensor:
        """Give a ``[B, ...]`` result the caller's batch shape, precision and device."""
        result = result.to(self.dtype) if result.is_floating_point() else result
        return result.reshape((*self.batch_shape, *result.shape[1:])).to(self.device)

"""Runs of overlapping windows, and batches of them in one shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkml.ops.devices import upload

MAX_POINTS = 1 << 12  # of a run
SLACK = 32  # points, so that tiny windows also form runs


class Run(NamedTuple):
    """Windows ``first`` to ``last``, which lie within points ``begin`` to ``end``. Both ends are exclusive."""

    first: int
    last: int
    begin: int
    end: int

    @property
    def windows(self) -> int:
        return self.last - self.first

    @property
    def size(self) -> int:
        return self.end - self.begin


def runs_of(starts: np.ndarray, stops: np.ndarray, growth: float, most: int) -> Iterator[Run]:
    """Sorted windows in runs whose union is at most ``growth`` times their shortest, and whose stops never fall."""
    sizes, falls, first = stops - starts, np.diff(stops, prepend=0) < 0, 0
    while first < len(starts):
        ahead = slice(first, first + most)
        limit = np.minimum(MAX_POINTS, growth * np.minimum.accumulate(sizes[ahead]) + SLACK)
        breaks = np.flatnonzero(((stops[ahead] - starts[first] > limit) | falls[ahead])[1:])
        last = first + (int(breaks[0]) + 1 if len(breaks) else len(limit))
        yield Run(first, last, int(starts[first]), int(stops[last - 1]))
        first = last


def batches_of(runs: Sequence[Run], cost: Callable[[int, int], int], budget: int) -> Iterator[list[Run]]:
    """Runs of similar size together, while their padded ``cost(windows, size)`` stays within ``budget``."""
    batch: list[Run] = []
    windows = 0
    for run in sorted(runs, key=lambda run: run.size):
        windows = max(windows, run.windows)
        if batch and (len(batch) + 1) * cost(windows, run.size) > budget:
            yield batch
            batch, windows = [], run.windows
        batch.append(run)
    if batch:
        yield batch


@dataclass(frozen=True)
class Blocks:
    """``B`` runs, padded to ``W`` windows over ``U`` points by repeating their last window and point."""

    points: Tensor  # [B, U, D], centred
    numbers: Tensor  # [B * W]: which windows these are
    starts: Tensor  # [B, W], within the run
    stops: Tensor
    longest: int  # window
    last_start: int

    @classmethod
    def of(cls, points: Tensor, starts: np.ndarray, stops: np.ndarray, runs: Sequence[Run]) -> Blocks:
        first, last, begin, end = np.array(runs).T[..., None]
        numbers = np.minimum(first + np.arange((last - first).max()), last - 1)
        rows = upload(torch.from_numpy(np.minimum(begin + np.arange((end - begin).max()), end - 1)), points.device)
        own = points.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        windows = torch.from_numpy(np.stack([numbers, starts[numbers] - begin, stops[numbers] - begin]))
        placed, *bounds = upload(windows, points.device)
        longest, last_start = int((windows[2] - windows[1]).max()), int(windows[1].max())
        return cls(own.sub_(own.mean(1, keepdim=True)), placed.flatten(), bounds[0], bounds[1], longest, last_start)

    @cached_property
    def places(self) -> Tensor:
        return torch.arange(self.points.shape[1], device=self.points.device)

    @cached_property
    def mask(self) -> Tensor:
        """``[B, W, U]``: which points each window holds."""
        return (self.places >= self.starts[..., None]) & (self.places < self.stops[..., None])

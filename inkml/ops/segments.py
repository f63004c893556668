"""Sums by label that come out the same on every run. `index_add` does not on CUDA."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkml.ops.devices import upload


class Segments(NamedTuple):
    """Rows sorted by their labels, which are known on the host.

    >>> Segments.of(torch.tensor([2, 0, 2]), 3, "cpu").sum(torch.tensor([[1.0], [2.0], [4.0]])).flatten()
    tensor([2., 0., 5.])
    """

    order: Tensor
    starts: Tensor

    @classmethod
    def of(cls, labels: Tensor, count: int, device: torch.device | str) -> Segments:
        return cls.of_runs(labels.argsort(stable=True), labels.bincount(minlength=count), device)

    @classmethod
    def of_runs(cls, rows: Tensor, lengths: Tensor, device: torch.device | str) -> Segments:
        """Consecutive runs of ``rows``, in which a row may recur."""
        return cls(*upload(torch.cat([rows, lengths.cumsum(0) - lengths]), device).split([len(rows), len(lengths)]))

    def sum(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """``[N, D] -> [count, D]``, with optional ``[N]`` weights."""
        weights = None if weights is None else weights.index_select(0, self.order)
        return functional.embedding_bag(
            self.order, values.contiguous(), self.starts, mode="sum", per_sample_weights=weights
        )

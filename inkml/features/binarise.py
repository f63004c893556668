"""The two papers' ways of telling ink from paper."""

import torch
from torch import Tensor

from inkml.features.filters import box_mean

LEVELS = 256


def kmeans_threshold(histograms: Tensor) -> Tensor:
    """The last grey level ``[*]`` of the darker of two k-means clusters, from ``[*, levels]`` histograms.

    In one dimension the clusters are intervals, so trying every cut finds the optimum that Lloyd's algorithm
    only approaches. A histogram with a single level gives -1: no ink.

    >>> kmeans_threshold(torch.tensor([2, 1, 0, 0, 9]))
    tensor(1)
    """
    levels = torch.arange(histograms.shape[-1], device=histograms.device)
    count, total = histograms.cumsum(-1).double(), (histograms * levels).cumsum(-1).double()
    rest = count[..., -1:] - count
    between = (total * count[..., -1:] - total[..., -1:] * count).square() / (count * rest).clamp(min=1)
    best, cut = between.max(-1)
    return cut.where(best > 0, -1)


def sauvola(grey: Tensor, radius: int, k: float, spread: float = 0.5) -> Tensor:
    """Ink where ``grey < m (1 + k (s / spread - 1))``, with the local mean ``m`` and deviation ``s``.

    ``grey`` is ``[*, H, W]`` with paper near 1.

    >>> sauvola(torch.tensor([[1.0, 1.0, 0.2, 1.0]]), radius=2, k=0.2)
    tensor([[False, False,  True, False]])
    """
    mean = box_mean(grey, radius)
    deviation = (box_mean(grey.square(), radius) - mean.square()).clamp_(min=0).sqrt_()
    return grey < mean * (1 + k * (deviation / spread - 1))

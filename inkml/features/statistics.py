"""Dansena et al.'s description of a word."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inkml.features.binarise import LEVELS, kmeans_threshold
from inkml.features.strokes import luma
from inkml.ops.pointsets import block_elements, float64_device


def kmeans_masks(crops: Sequence[Tensor]) -> list[Tensor]:
    """The ink ``[H, W]`` of each ``[3, H, W]`` crop, by 2-means on its grey levels."""
    greys = [luma(crop).round_().to(torch.uint8) for crop in crops]
    histograms = torch.stack([grey.flatten().bincount(minlength=LEVELS) for grey in greys])
    cuts = kmeans_threshold(histograms.to(float64_device(histograms.device))).tolist()
    return [grey < cut + 1 for grey, cut in zip(greys, cuts, strict=True)]


def word_statistics(crops: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Eq. 1-7 for ``[3, H, W]`` crops: ``[words, 15]`` statistics, and ``[words]`` counts of ink pixels.

    For red, green and blue in turn: mean, variance (over N - 1), skewness, excess kurtosis and mean absolute
    deviation. Where the variance is 0, so are skewness and kurtosis.
    """
    step = max(1, block_elements(crops[0].device) // 8192)  # a word has a few thousand ink pixels
    if len(crops) > step:
        tables, sizes = zip(*(word_statistics(crops[at : at + step]) for at in range(0, len(crops), step)), strict=True)
        return torch.cat(tables), torch.cat(sizes)
    inks = [
        crop.flatten(1).index_select(1, mask.flatten().nonzero()[:, 0])
        for crop, mask in zip(crops, kmeans_masks(crops), strict=True)
    ]
    device = float64_device(crops[0].device)
    counts = torch.tensor([ink.shape[1] for ink in inks], device=device)
    values = torch.cat(inks, 1).to(device).double()
    word = torch.repeat_interleave(counts).expand_as(values)

    divisor = counts.clamp(min=1)

    def mean(of: Tensor) -> Tensor:
        return of.new_zeros(3, len(crops)).scatter_add_(1, word, of) / divisor

    centre = mean(values)
    offset = values.sub_(centre.gather(1, word))
    squared = offset.square()
    variance = mean(squared) * counts / (counts - 1).clamp(min=1)
    varies = variance > 1e-12
    skewness = (mean(squared * offset) / variance**1.5).where(varies, 0)
    kurtosis = (mean(squared.square_()) / variance**2 - 3).where(varies, 0)
    table = torch.stack([centre, variance, skewness, kurtosis, mean(offset.abs_())], 1)
    return table.flatten(0, 1).T.float().to(crops[0].device), counts.to(crops[0].device)

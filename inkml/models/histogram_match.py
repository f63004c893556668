"""The baseline of Dansena et al.'s Table 2."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inkml.features.statistics import kmeans_masks
from inkml.features.texture import texture_histograms
from inkml.features.word import Word
from inkml.models.pair_model import Descriptions, PairModel


class HistogramMatch(PairModel):
    """The chi-squared distance between `texture_histograms`. Its calibration is its only fitted part."""

    architecture = "gorai"
    floor: Tensor

    def __init__(self, members: int = 1) -> None:
        super().__init__(members)
        self.register_buffer("floor", torch.full((members, 1, 1), 1e-9))

    @classmethod
    def describe(cls, words: Sequence[Word]) -> Descriptions:
        masks = kmeans_masks([word.rgb for word in words])
        histograms = [texture_histograms(word.rgb, mask).flatten() for word, mask in zip(words, masks, strict=True)]
        return Descriptions(torch.stack(histograms), torch.stack([mask.sum() for mask in masks]))

    def embed(self, words: Descriptions) -> Tensor:
        return words.features.expand(self.members, -1, -1)

    def compare(self, a: Tensor, b: Tensor) -> Tensor:
        return ((a - b).square() / (a + b + self.floor)).sum(-1) / 2

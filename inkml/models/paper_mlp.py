"""Dansena et al.'s 30-17-1 sigmoid network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inkml.features.statistics import word_statistics
from inkml.features.word import Word
from inkml.models.pair_model import Descriptions, PairModel, StackedLinear

STATISTICS = 15
HIDDEN_UNITS = 17


class PaperMLP(PairModel):
    """The first layer is linear in each word, so a word is embedded as its share as first word and as second.

    The network is not symmetric in its inputs: `compare` averages the logits of both orders.
    """

    architecture = "paper_mlp"
    mean: Tensor
    scale: Tensor

    def __init__(self, members: int = 1, hidden: int = HIDDEN_UNITS) -> None:
        super().__init__(members, hidden=hidden)
        self.register_buffer("mean", torch.zeros(members, 1, STATISTICS))
        self.register_buffer("scale", torch.ones(members, 1, STATISTICS))
        self.hidden = StackedLinear(members, 2 * STATISTICS, hidden)
        self.output = StackedLinear(members, hidden, 1)

    @classmethod
    def describe(cls, words: Sequence[Word]) -> Descriptions:
        return Descriptions(*word_statistics([word.rgb for word in words]))

    def embed(self, words: Descriptions) -> Tensor:
        standard = (words.features - self.mean) / self.scale
        as_first, as_second = self.hidden.weight.chunk(2, 1)
        return torch.cat([standard @ as_first + self.hidden.bias, standard @ as_second], -1)

    def ordered_logits(self, a: Tensor, b: Tensor) -> Tensor:
        return self.output((a.chunk(2, -1)[0] + b.chunk(2, -1)[1]).sigmoid())[..., 0]

    def compare(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.ordered_logits(a, b) + self.ordered_logits(b, a)) / 2

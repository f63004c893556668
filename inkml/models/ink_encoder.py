"""The default model: a word's ink as a point with an uncertainty."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkml.features.pixel_features import FEATURES, HUES, SAMPLES, SHARP_CHROMA, SHARP_DARKNESS, with_hues
from inkml.features.word import Word, halvings
from inkml.models.pair_model import Descriptions, PairModel, StackedLinear

HEADS = 4
HIDDEN_UNITS = 32
EMBEDDING = 32
INPUTS = FEATURES + HUES
PIECE_SAMPLES = 96


class InkEncoder(PairModel):
    """A network over single pixels, pooled by attention into a mean and a variance for each dimension.

    The variance depends on how much ink there is, so a lone digit gives weak evidence instead of a guess.
    """

    architecture = "ink_encoder"
    mean: Tensor
    whitening: Tensor

    def __init__(self, members: int = 1, hidden: int = HIDDEN_UNITS, embedding: int = EMBEDDING) -> None:
        super().__init__(members, hidden=hidden, embedding=embedding)
        self.register_buffer("mean", torch.zeros(members, 1, INPUTS))
        self.register_buffer("whitening", torch.eye(INPUTS).repeat(members, 1, 1))
        self.first = StackedLinear(members, INPUTS, hidden)
        self.second = StackedLinear(members, hidden, hidden)
        self.attention = StackedLinear(members, hidden, HEADS)
        self.project = StackedLinear(members, hidden + INPUTS, embedding)
        self.doubt = StackedLinear(members, hidden + 1, embedding)
        self.variance = StackedLinear(members, embedding, embedding)
        self.link = nn.Parameter(torch.tensor([1.0, 0.0, 0.3]).repeat(members, 1))

    @classmethod
    def describe(cls, words: Sequence[Word]) -> Descriptions:
        features = torch.stack([word.sample.features[:SAMPLES] for word in words])
        return Descriptions(features, torch.tensor([word.sample.pixels for word in words], device=features.device))

    @classmethod
    def describe_pieces(cls, word: Word, pieces: Tensor) -> Descriptions:
        """The pieces share out the word's own sample."""
        times = int(halvings(torch.tensor(word.stroke_width)))
        small = word.halved(times)
        pieces = pieces[:, :: 1 << times, :: 1 << times][:, : small.rgb.shape[1], : small.rgb.shape[2]]
        return Descriptions(*small.sample.within(pieces, PIECE_SAMPLES))

    @classmethod
    def describe_pairs(cls, words: Sequence[Word], pairs: Tensor) -> tuple[Descriptions, Tensor]:
        """Both words of a pair are scaled alike, which keeps a difference in stroke width as evidence."""
        widths = torch.tensor([word.stroke_width for word in words], device=pairs.device)
        times = halvings(widths[pairs].prod(1, keepdim=True).sqrt())
        versions, rows = (times * len(words) + pairs).unique(return_inverse=True)
        return cls.describe([words[code % len(words)].halved(code // len(words)) for code in versions.tolist()]), rows

    def embed(self, words: Descriptions) -> Tensor:
        return self.embed_each(words.features[None], words.pixels.expand(self.members, -1))

    def embed_each(self, features: Tensor, pixels: Tensor) -> Tensor:
        """From ``[members or 1, words, samples, FEATURES]``, and ``[members, words]`` pixel counts."""
        members, (words, samples) = self.members, features.shape[1:3]
        with torch.autocast(features.device.type, enabled=False):  # whitening magnifies rounding
            inputs = with_hues(features).flatten(1, 2).expand(members, -1, -1)
            white = torch.baddbmm(-self.mean @ self.whitening, inputs, self.whitening)
        hidden = functional.silu(self.second(functional.silu(self.first(white)))).unflatten(1, (words, samples))
        weights = self.attention(hidden).mT.softmax(-1)
        weights = torch.cat([weights, torch.full_like(weights[:, :, :1], 1 / samples)], 2)
        pooled = torch.cat([weights @ hidden, weights @ white.unflatten(1, (words, samples))], -1)
        # Each head supplies its own share of the dimensions.
        by_head = self.project(pooled[:, :, :HEADS]).unflatten(-1, (HEADS, -1))
        centre = 3 * by_head.diagonal(dim1=2, dim2=3).reshape(members, words, -1)
        context = torch.cat([pooled[:, :, HEADS, : hidden.shape[-1]], pixels.clamp(min=1).log()[..., None] - 7], -1)
        variance = self.variance(functional.silu(self.doubt(context))).float().clamp(-12, 12).exp()
        return torch.cat([centre.float(), variance], -1)

    def compare(self, a: Tensor, b: Tensor) -> Tensor:
        (centre_a, variance_a), (centre_b, variance_b) = a.chunk(2, -1), b.chunk(2, -1)
        variance = variance_a + variance_b
        distance = ((centre_a - centre_b).square() / variance).mean(-1)
        slope, caution, offset = self.link.T[..., None]
        return 3 * (slope * (distance + 0.1).log() + offset) + caution * variance.log().mean(-1)


def mean_colour(words: Descriptions) -> Tensor:
    """``[words, 2]``: chroma for each unit of darkness, which hardly depends on stroke width or blur."""
    mean = words.features.float().mean(1)
    return mean[:, SHARP_CHROMA] / mean[:, SHARP_DARKNESS, None].clamp(min=1e-3)

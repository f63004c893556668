"""The default model: a word's ink as a point with an uncertainty."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkml.features.measure import BLOCK, measure
from inkml.features.pixel_features import FEATURES, HUES, SAMPLES, SHARP_CHROMA, SHARP_DARKNESS, with_hues
from inkml.features.word import Word, halvings
from inkml.models.pair_model import Descriptions, PairModel, StackedLinear

HEADS = 4
HIDDEN_UNITS = 32
EMBEDDING = 32
INPUTS = FEATURES + HUES
MOST_ATTENTION = 30  # as a logit; its exponential must fit a float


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
        measured = measure([Word.of(word.pixels, word.device, word.pieces) for word in words], SAMPLES // BLOCK)
        return Descriptions(measured.features.view(len(words), SAMPLES, FEATURES), measured.pixels)

    @classmethod
    def describe_pairs(cls, words: Sequence[Word], pairs: Tensor) -> tuple[Descriptions, Tensor]:
        """Both words of a pair are scaled alike, which keeps a difference in stroke width as evidence."""
        widths = measure([Word.of(word.pixels, word.device, word.pieces) for word in words]).width.to(pairs.device)
        times = halvings(widths[pairs].prod(1, keepdim=True).sqrt())
        versions, rows = (times * len(words) + pairs).unique(return_inverse=True)
        return cls.describe([words[code % len(words)].halved(code // len(words)) for code in versions.tolist()]), rows

    def vectors(self, words: Sequence[Word]) -> Tensor:
        """Only the centres, of each word scaled to its own stroke width."""
        times = halvings(measure(words).width).tolist()
        scaled = super().vectors([word.halved(each) for word, each in zip(words, times, strict=True)])
        return scaled.unflatten(1, (self.members, 2, -1))[:, :, 0].flatten(1)

    def forward(self, words: Descriptions, pairs: Tensor) -> Tensor:
        """As `log_lr`, but in one step and with gradients."""
        embedded = self.embed(Descriptions(words.features.float(), words.pixels))
        return self.calibrated(self.compare(embedded[:, pairs[:, 0]], embedded[:, pairs[:, 1]]))

    def embed(self, words: Descriptions) -> Tensor:
        return self.embed_each(words.features[None], words.pixels.expand(self.members, -1))

    def embed_each(self, features: Tensor, pixels: Tensor) -> Tensor:
        """From ``[members or 1, words, samples, FEATURES]``, and ``[members, words]`` pixel counts."""
        return self.embed_sums(self.sums(features, pixels.clamp(min=1)))

    def sums(self, features: Tensor, pixels: Tensor) -> Tensor:
        """``[members, sets, K]`` over sets of samples that each stand for so many pixels.

        Attention pooling is a ratio of sums, so adding these describes any union of the sets.
        """
        members, (sets, samples) = self.members, features.shape[1:3]
        # Whitening is linear, so it joins the first layer and follows the pooling. It magnifies rounding.
        exact = partial(torch.autocast, features.device.type, enabled=False)
        with exact():
            inputs, first = with_hues(features), self.whitening @ self.first.weight
            hidden = torch.baddbmm(
                self.first.bias - self.mean @ first, inputs.flatten(1, 2).expand(members, -1, -1), first
            )
        hidden = functional.silu(self.second(functional.silu(hidden)))
        # With so few outputs, a CPU is much faster at the transposed product.
        logits = torch.baddbmm(self.attention.bias.mT, self.attention.weight.mT, hidden.mT).unflatten(
            2, (sets, samples)
        )
        attention = logits.transpose(1, 2).float().clamp(-MOST_ATTENTION, MOST_ATTENTION).exp()
        mass, hidden = attention.mean(-1, keepdim=True), hidden.unflatten(1, (sets, samples))
        weights = torch.cat([attention / mass, torch.ones_like(attention[:, :, :1])], 2) / samples
        with exact():
            # Unlike `@`, this does not copy the inputs for each member that shares them.
            means = torch.einsum("mshn,msni->mshi", weights, inputs)
            white = (means.flatten(1, 2) - self.mean) @ self.whitening
        pooled = torch.cat([weights @ hidden, white.unflatten(1, weights.shape[1:3])], -1)
        # Each head supplies its own share of the dimensions.
        by_head = self.project(pooled[:, :, :HEADS]).unflatten(-1, (HEADS, -1)).diagonal(dim1=2, dim2=3)
        parts = [(by_head * mass.mT).flatten(2), mass[..., 0], pooled[:, :, HEADS, : hidden.shape[-1]]]
        return torch.cat([*parts, torch.ones_like(mass[:, :, 0])], -1) * pixels[..., None]

    def embed_sums(self, sums: Tensor) -> Tensor:
        """``[members, sets, 2 * embedding]``: each set's centre, and then its variance."""
        weighted, mass, hidden, pixels = sums.split([self.sizes["embedding"], HEADS, self.sizes["hidden"], 1], -1)
        centre = 3 * weighted.unflatten(-1, (-1, HEADS)) / mass[:, :, None].clamp(min=1e-20)
        pixels = pixels.clamp(min=1)
        context = torch.cat([hidden / pixels, pixels.log() - 7], -1)
        variance = self.variance(functional.silu(self.doubt(context))).float().clamp(-12, 12).exp()
        return torch.cat([centre.flatten(2), variance], -1)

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

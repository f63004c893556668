"""What every pair model offers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from inkml.features.word import Word
from inkml.models.decision import Decision
from inkml.ops.devices import upload
from inkml.ops.pointsets import block_elements

LN_10 = math.log(10)
ARCHITECTURES: dict[str, type[PairModel]] = {}


class Descriptions(NamedTuple):
    """Words as a model's input. Nothing in them is learnt, so folds can share them."""

    features: Tensor  # [words, ...]
    pixels: Tensor  # [words]

    @classmethod
    def joined(cls, parts: Iterable[Descriptions]) -> Descriptions:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, rows: Tensor, device: torch.device) -> Descriptions:
        rows = upload(rows, self.features.device)
        return Descriptions(*(upload(each[rows], device).float() for each in self))


@dataclass(frozen=True)
class Calibration:
    """``ln LR = slope * logit + offset``, with the range in which that was measured."""

    slope: float = 1.0
    offset: float = 0.0
    max_log10_lr: float | None = None  # None if the logits were never calibrated on unseen pens
    min_pixels: float = 0.0
    colours: Sequence[Sequence[float]] = ()  # the mean colour of each pen


class PairModel(nn.Module):
    """A stack of ``members`` siamese networks; every parameter and buffer has the member as its first axis.

    A subclass implements `describe`, `embed` and `compare`. Defining it makes its weights files loadable.
    """

    architecture: ClassVar[str]

    def __init_subclass__(cls) -> None:
        ARCHITECTURES[cls.architecture] = cls

    def __init__(self, members: int, **sizes: int) -> None:
        super().__init__()
        self.members = members
        self.sizes = {"members": members, **sizes}
        self.calibration = Calibration()
        self.decision: Decision | None = None  # without one, a scan uses that of the shipped weights
        self.provenance: dict[str, Any] = {}

    @classmethod
    def describe(cls, words: Sequence[Word]) -> Descriptions:
        raise NotImplementedError

    @classmethod
    def describe_pairs(cls, words: Sequence[Word], pairs: Tensor) -> tuple[Descriptions, Tensor]:
        """Descriptions, and the ``[P, 2]`` pairs as rows of them."""
        return cls.describe(words), pairs

    def embed(self, words: Descriptions) -> Tensor:
        """``[members, words, E]``."""
        raise NotImplementedError

    def compare(self, a: Tensor, b: Tensor) -> Tensor:
        """Logits ``[members, P]`` of two ``[members, P, E]`` embeddings: symmetric, positive for different inks."""
        raise NotImplementedError

    def vectors(self, words: Sequence[Word]) -> Tensor:
        """``[words, E]``: what the members make of each crop by itself, side by side."""
        return self.embed_rows(self.describe(words), torch.arange(len(words))).transpose(0, 1).flatten(1)

    def embed_rows(self, words: Descriptions, rows: Tensor) -> Tensor:
        """`embed` for some of the words, in steps of bounded size."""
        step = max(1, block_elements(self.device) // (2 * words.features[0].numel()))
        return torch.cat([self.embed(words.take(some, self.device)) for some in rows.split(step)], 1)

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    @torch.no_grad()
    def member_logits(self, words: Descriptions, pairs: Tensor) -> Tensor:
        """``[members, P]``."""
        device = self.device
        if not len(pairs):
            return torch.zeros(self.members, 0, device=device)
        used, pairs = pairs.unique(return_inverse=True)
        with torch.autocast(device.type, enabled=False):
            return self.compare_rows(self.embed_rows(words, used), pairs)

    def compare_rows(self, embedded: Tensor, pairs: Tensor) -> Tensor:
        """`compare` for ``[P, 2]`` rows of ``[members, words, E]``, in steps of bounded size."""
        step = max(1, 2 * block_elements(embedded.device) // embedded[:, 0].numel())
        chunks = upload(pairs, embedded.device).split(step)
        return torch.cat([self.compare(*(embedded.index_select(1, side) for side in each.T)) for each in chunks], 1)

    def calibrated(self, logits: Tensor) -> Tensor:
        """``[members, P]`` logits to natural-log likelihood ratios ``[P]``, not yet bounded."""
        return logits.mean(0) * self.calibration.slope + self.calibration.offset

    def log_lr(self, words: Descriptions, pairs: Tensor) -> Tensor:
        """`calibrated` ratios for any number of pairs, without gradients."""
        return self.calibrated(self.member_logits(words, pairs))

    def forward(self, words: Descriptions, pairs: Tensor) -> Tensor:
        return self.log_lr(words, pairs)

    def bounded(self, log_lr: Tensor) -> Tensor:
        limit = self.calibration.max_log10_lr
        return log_lr if limit is None else log_lr.clamp(-limit * LN_10, limit * LN_10)

    def select(self, members: Sequence[int]) -> Self:
        """A model made of some of the members."""
        model = type(self)(**{**self.sizes, "members": len(members)})
        model.load_state_dict({name: value[list(members)] for name, value in self.state_dict().items()})
        return model


class StackedLinear(nn.Module):
    """One linear layer for each member: ``[members, ..., inputs] -> [members, ..., outputs]``."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.flatten(1, -2), self.weight).view(*x.shape[:-1], -1)


@torch.no_grad()
def initialise(model: PairModel, seed: int) -> None:
    """Draw each member's weights from its own stream, so that it starts the same in a stack of any size."""
    for member in range(model.members):
        generator = torch.Generator().manual_seed(seed * 100_003 + member)
        for layer in model.modules():
            if isinstance(layer, StackedLinear):
                limit = layer.weight.shape[1] ** -0.5
                layer.weight[member].uniform_(-limit, limit, generator=generator)
                layer.bias[member].uniform_(-limit, limit, generator=generator)

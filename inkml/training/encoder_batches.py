"""Batches for the ink encoder, drawn from a fold's training pairs and nothing else."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkml.data.word_set import WordSet
from inkml.features.pixel_features import SAMPLES
from inkml.models.pair_model import Descriptions
from inkml.ops.devices import upload
from inkml.training import made_up_pens
from inkml.training.config import EncoderRecipe

REAL, MADE_UP = 8, 3  # words of one group in a step
ORIGINAL_SHARE = 0.3
UNKNOWN, SAME, DIFFERENT = 0, 1, 2


class Batch(NamedTuple):
    """For ``M`` members, each with ``B`` groups of `REAL` words followed by `MADE_UP` copies of the first ones."""

    features: Tensor  # [M, B * words, samples, FEATURES]
    pixels: Tensor  # [M, B * words]
    within: Tensor  # [M, B, REAL, REAL]: UNKNOWN, SAME or DIFFERENT
    across: Tensor | None  # [M, B * REAL, B * REAL]: the same, between groups, if any is known


class Batches:
    def __init__(
        self,
        words: WordSet,
        rows: np.ndarray,
        left_out: list[set[str]],
        views: list[Descriptions],
        recipe: EncoderRecipe,
    ) -> None:
        self.views, self.recipe, self.pens_are_global = views, recipe, words.pens_are_global
        groups, group = np.unique(words.pair_group[rows], return_inverse=True)
        width = max(REAL, *(len(words.groups[at]) for at in groups))
        table, slot = np.zeros((len(groups), width), np.int64), np.zeros(len(words), np.int64)
        for row, members in enumerate(words.groups[at] for at in groups):
            table[row], slot[members] = np.resize(members, width), np.arange(len(members))
        relation = np.zeros((len(groups), width, width), np.int8)
        first, second = slot[words.pairs[rows]].T
        relation[group, first, second] = relation[group, second, first] = SAME + words.different[rows]
        usable = np.stack([relation.any(2) & ~np.isin(words.pen[table], list(pens)) for pens in left_out])
        self.table, self.relation, self.usable = map(torch.from_numpy, (table, relation, usable))
        self.pen, self.paper = (
            torch.from_numpy(np.unique(x, return_inverse=True)[1]) for x in (words.pen, words.paper)
        )
        self.odds = (self.usable.sum(2) - 1).clamp(min=1e-6)

    def words_of(self, member: int) -> Tensor:
        return self.table[self.usable[member]]

    def draw(self, generator: torch.Generator, device: torch.device) -> Batch:
        members, samples = len(self.usable), self.recipe.pixels_per_word
        size = min(self.recipe.documents_per_step, len(self.table))
        groups = torch.multinomial(self.odds, size, generator=generator)
        usable = self.usable[torch.arange(members)[:, None], groups]
        slots = (usable + torch.rand(usable.shape, generator=generator)).topk(REAL).indices
        usable, chosen = usable.gather(2, slots), self.table[groups].gather(2, slots)
        within = self.relation[groups[..., None, None], slots[..., None], slots[..., None, :]]
        within = within * (usable[..., None] & usable[..., None, :])

        original, other, start = torch.rand(3, members, generator=generator)
        views = (other * len(self.views)).long() * (original > ORIGINAL_SHARE)
        starts = (start * (SAMPLES - samples)).long().tolist()
        rows = torch.cat([chosen, chosen[..., :MADE_UP]], 2)
        parts = [
            Descriptions(self.views[view].features[:, at : at + samples], self.views[view].pixels).take(own, device)
            for view, at, own in zip(views.tolist(), starts, rows, strict=True)
        ]
        features, pixels = (torch.stack(each) for each in zip(*parts, strict=True))
        change = upload(made_up_pens.shared_change((members, 1, 1), generator), device).repeat(
            1, size, REAL + MADE_UP, 1
        )
        new_pen = upload(made_up_pens.pen_change((members, size, MADE_UP), generator), device)
        new_pen[..., :4] *= made_up_pens.colourfulness(features[:, :, REAL:])
        change[:, :, REAL:] += new_pen
        made_up_pens.apply_change(features, change)

        # Each group of an augmented view has its own scanner, so only the originals compare across groups.
        pen, paper, usable = self.pen[chosen].flatten(1), self.paper[chosen].flatten(1), usable.flatten(1)
        group = torch.arange(size).repeat_interleave(REAL)
        comparable = usable[..., None] & usable[:, None] & (paper[..., None] == paper[:, None])
        comparable &= (group[:, None] != group) & (views == 0)[:, None, None] & self.pens_are_global
        across = (SAME + (pen[..., None] != pen[:, None])) * comparable
        return Batch(
            features.flatten(1, 2),
            pixels.flatten(1),
            upload(within, device),
            upload(across, device) if across.any() else None,
        )

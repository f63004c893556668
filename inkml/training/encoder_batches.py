"""Batches for the ink encoder, drawn from a fold's training pairs and nothing else."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkml.data.views import Views, cached_views
from inkml.data.word_set import WordSet, indices_by
from inkml.features.pixel_features import SAMPLES
from inkml.training import made_up_pens
from inkml.training.config import Sampling

REAL, MADE_UP = 8, 3  # words of one group in a step
ORIGINAL_SHARE = 0.3
UNKNOWN, SAME, DIFFERENT = 0, 1, 2
# A run draws some 400,000 words. Few words need many views and samples not to be learnt by heart, and many need few.
VIEWED_WORDS, FEWEST_VIEWS = 40_000, 4
WHITENING_GROUPS, WHITENING_SAMPLES = 500, 64
CAPTURE_GAP, LEAST_TRUST = 0.06, 0.2


class Labels(NamedTuple):
    """Weights, which are 0 for the pairs that are not known to be so."""

    same: Tensor
    different: Tensor


class Batch(NamedTuple):
    """For ``M`` members, each with ``B`` groups of `REAL` words followed by `MADE_UP` copies of the first ones."""

    features: Tensor  # [M, B * words, samples, FEATURES]
    pixels: Tensor  # [M, B * words]
    unlabelled: Tensor  # [B]
    within: Labels  # [M, B, REAL, REAL]
    across: Labels | None  # [M, B * REAL, B * REAL]: between groups, if any such pair is known


class Batches:
    """Called with a generator, gives a `Batch`. It holds only tables: the features stay on disk."""

    def __init__(self, words: WordSet, rows: np.ndarray, left_out: list[set[str]], sampling: Sampling) -> None:
        if words.labelled.any() and not sampling.page_share:
            rows = rows[words.pair_is_labelled[rows]]
        groups, group = np.unique(words.pair_group[rows], return_inverse=True)
        self.sizes = np.array([len(words.groups[at]) for at in groups])
        width = max(REAL, self.sizes.max())
        self.table, slot = np.zeros((len(groups), width), np.int64), np.zeros(len(words), np.int64)
        for row, members in enumerate(words.groups[at] for at in groups):
            self.table[row], slot[members] = np.resize(members, width), np.arange(len(members))
        self.relation = np.zeros((len(groups), width, width), np.int8)
        first, second = slot[words.pairs[rows]].T
        self.relation[group, first, second] = self.relation[group, second, first] = SAME + words.different[rows]
        paired = self.relation.any(2)
        self.usable = np.stack([paired & ~np.isin(words.pen, list(pens))[self.table] for pens in left_out])
        self.odds = (self.usable.sum(2) - 1).clip(min=1e-6)

        self.samples, self.unlabelled = sampling.pixels_per_word, ~words.labelled[self.table[:, 0]]
        self.pen, self.paper = words.pen_number, np.unique(words.paper, return_inverse=True)[1]
        self.is_global = ~words.labelled | words.pens_are_global
        self.capture = np.zeros((len(words), 4), np.float32) if words.capture is None else words.capture
        self.views = _views(words, groups, self.unlabelled, sampling)
        self.kinds = indices_by(self.unlabelled)
        size, pages = sampling.documents_per_step, max(1, round(sampling.documents_per_step * sampling.page_share))
        wanted = [size] if len(self.kinds) == 1 else [max(1, size - pages), pages]
        self.counts = [min(count, len(kind)) for count, kind in zip(wanted, self.kinds, strict=True)]

    def words_of(self, member: int) -> np.ndarray:
        return self.table[self.usable[member]]

    def pixels_of(self, member: int) -> Tensor:
        """``[N, FEATURES]``, from the words that a member trains on, as they were scanned."""
        groups = np.random.default_rng(0).permutation(len(self.table))[:WHITENING_GROUPS]
        parts = [
            self.views[at].read(0, 0, WHITENING_SAMPLES)[0][self.usable[member, at, : self.sizes[at]]] for at in groups
        ]
        return torch.from_numpy(np.concatenate(parts)).flatten(0, 1)

    def __call__(self, rng: np.random.Generator) -> Batch:
        members = np.arange(len(self.usable))[:, None]
        races = rng.exponential(size=self.odds.shape) / self.odds  # the first few are a draw without replacement
        groups = np.hstack(
            [kind[races[:, kind].argpartition(n - 1)[:, :n]] for kind, n in zip(self.kinds, self.counts, strict=True)]
        )
        usable = self.usable[members, groups]
        slots = np.argsort(rng.random(usable.shape) - usable)[..., :REAL]
        original = rng.random(members.shape) < ORIGINAL_SHARE
        features, pixels = self._read(groups, np.concatenate([slots, slots[..., :MADE_UP]], 2), original, rng)
        _add_made_up_pens(features, torch.Generator().manual_seed(int(rng.integers(2**63))))

        usable, chosen = np.take_along_axis(usable, slots, 2), self.table[groups[..., None], slots]
        within = self.relation[groups[..., None, None], slots[..., None], slots[..., None, :]]
        within = self._labels(within * _both(usable), chosen)
        # Each group of an augmented view has its own scanner, so only the originals compare across groups.
        chosen, usable = (each.reshape(len(members), -1) for each in (chosen, usable))
        comparable = _both(usable & self.is_global[chosen] & original) & _equal(self.paper[chosen])
        comparable &= ~_equal(np.arange(chosen.shape[1]) // REAL)
        across = self._labels((DIFFERENT - _equal(self.pen[chosen])) * comparable, chosen) if comparable.any() else None
        unlabelled = torch.from_numpy(self.unlabelled[groups[0]])
        return Batch(features.flatten(1, 2), pixels.flatten(1), unlabelled, within, across)

    def _read(
        self, groups: np.ndarray, slots: np.ndarray, original: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        view, first = rng.random((2, *groups.shape))
        features, pixels = [], []
        for at in np.ndindex(groups.shape):
            stored, own = self.views[groups[at]], slots[at] % self.sizes[groups[at]]
            number = 0 if original[at[0], 0] else int(view[at] * stored.views)
            run, counts = stored.read(number, int(first[at] * (stored.samples - self.samples + 1)), self.samples)
            features.append(run[own])
            pixels.append(counts[own])
        joined = (torch.from_numpy(np.stack(each)).float().unflatten(0, groups.shape) for each in (features, pixels))
        return next(joined), next(joined)

    def _labels(self, relation: np.ndarray, words: np.ndarray) -> Labels:
        """Two photos differ in light and sharpness whatever their pens, which would teach the encoder to compare
        captures. So two pages count in full only if their paper is evenly lit and alike, as on one flat-bed.
        """
        paper, unevenness = self.capture[words, :3], self.capture[words, 3]
        gap = (
            np.abs(paper[..., None, :] - paper[..., None, :, :]).max(-1)
            + unevenness[..., None]
            + unevenness[..., None, :]
        )
        trust = np.exp(-np.square(gap / CAPTURE_GAP)).clip(min=LEAST_TRUST)
        return Labels(torch.from_numpy(relation == SAME).float(), torch.from_numpy(trust * (relation == DIFFERENT)))


def _views(words: WordSet, groups: np.ndarray, unlabelled: np.ndarray, sampling: Sampling) -> list[Views]:
    """Pages always get few, so that their cache does not depend on what they are mixed with."""
    few_samples = min(SAMPLES, max(WHITENING_SAMPLES, 2 * sampling.pixels_per_word))
    affordable = VIEWED_WORDS // max(1, int(words.labelled.sum()))
    views = min(sampling.views, max(FEWEST_VIEWS, affordable))
    return [
        *cached_views(words, groups[~unlabelled], views, SAMPLES if affordable >= sampling.views else few_samples),
        *cached_views(words, groups[unlabelled], min(sampling.views, sampling.page_views), few_samples),
    ]


def _add_made_up_pens(features: Tensor, generator: torch.Generator) -> None:
    members, groups, words = features.shape[:3]
    change = made_up_pens.shared_change((members, 1, 1), generator).repeat(1, groups, words, 1)
    new_pen = made_up_pens.pen_change((members, groups, MADE_UP), generator)
    new_pen[..., :4] *= made_up_pens.colourfulness(features[:, :, REAL:])
    change[:, :, REAL:] += new_pen
    made_up_pens.apply_change(features, change)


def _both(values: np.ndarray) -> np.ndarray:
    return values[..., None] & values[..., None, :]


def _equal(values: np.ndarray) -> np.ndarray:
    return values[..., None] == values[..., None, :]

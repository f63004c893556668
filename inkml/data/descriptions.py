"""A word set as a model's input. Each group is cached by its own pixels, so sets and folds that overlap share it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from inkml.data.cache import Arrays, cached_files, opened
from inkml.data.synthetic.degrade import DEGRADATIONS
from inkml.data.word_set import WordSet, indices_by
from inkml.features.measure import measure
from inkml.features.word import Word, halvings
from inkml.models.pair_model import Descriptions, PairModel

GROUPS_A_CHUNK = 100


def as_word(crop: np.ndarray, allowed: np.ndarray | None) -> Word:
    """``allowed`` is stretched to the crop, which another capture may have scaled."""
    if allowed is not None:
        allowed = cv2.resize(allowed.astype(np.uint8), crop.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return Word.of(crop, allowed=allowed)


def scaled_alike(words: Sequence[Word]) -> list[Word]:
    """Halved until the usual stroke is about as wide as at 300 dpi."""
    times = int(halvings(measure(words).width.median()))
    return [word.halved(times) for word in words]


def _pairs_of_group(crops: list, allowed: list, model: type[PairModel], degradation: str | None) -> Arrays:
    change = DEGRADATIONS[degradation] if degradation else np.asarray
    words = [as_word(change(crop), mask) for crop, mask in zip(crops, allowed, strict=True)]
    described, pairs = model.describe_pairs(words, torch.combinations(torch.arange(len(words))))
    return {"features": described.features.numpy(), "pixels": described.pixels.numpy(), "pairs": pairs.numpy()}


def _words_of_group(crops: list, allowed: list, model: type[PairModel]) -> Arrays:
    described = model.describe(scaled_alike(list(map(as_word, crops, allowed, strict=True))))
    return {"features": described.features.numpy(), "pixels": described.pixels.numpy()}


class _Groups:
    """What ``make`` gives for some groups: from the cache, unless the model is a user's, which may be edited."""

    def __init__(
        self, words: WordSet, groups: np.ndarray, make: Callable[..., Arrays], model: type[PairModel], *options: object
    ) -> None:
        self.words, self.groups, self.make, self.rest = words, groups, make, (model, *options)
        self.files = None
        if model.__module__.startswith("inkml."):
            keys = [(make.__name__, words.group_hashes[at], model.architecture, options) for at in groups]
            self.files = cached_files(keys, make, self._arguments, "describing")

    def _arguments(self, at: int) -> tuple:
        return *self.words.pixels_of(self.groups[at]), *self.rest

    def read(self, at: int) -> dict[str, Tensor]:
        if self.files is None:
            return {name: torch.from_numpy(array) for name, array in self.make(*self._arguments(at)).items()}
        with opened(self.files[at]) as file:
            return {name: torch.from_numpy(file.get_tensor(name)) for name in file.offset_keys()}


class Chunk(NamedTuple):
    words: Descriptions
    pairs: Tensor  # [P, 2], as rows of `words`
    rows: np.ndarray  # [P], of `WordSet.pairs`


class PairChunks(Sequence):
    """Some ``rows`` of `WordSet.pairs` as a scan would describe them, in order, `GROUPS_A_CHUNK` groups at a time."""

    def __init__(
        self, words: WordSet, model: type[PairModel], rows: np.ndarray, degradation: str | None = None
    ) -> None:
        rows = np.unique(rows)
        groups = np.unique(group := words.pair_group[rows])
        self.rows = [rows[own] for own in indices_by(group)][: len(groups)]
        self.first_rows = np.searchsorted(words.pair_group, groups)
        self.groups = _Groups(words, groups, _pairs_of_group, model, degradation)

    def __len__(self) -> int:
        return -(-len(self.rows) // GROUPS_A_CHUNK)

    def __getitem__(self, number: Any) -> Any:
        first = range(len(self))[number] * GROUPS_A_CHUNK
        return self.joined(range(len(self.rows))[first : first + GROUPS_A_CHUNK])

    def joined(self, groups: range) -> Chunk:
        parts, pairs, count = [], [], 0
        for at in groups:
            own = self.groups.read(at)
            parts.append(Descriptions(own["features"], own["pixels"]))
            pairs.append(own["pairs"][self.rows[at] - self.first_rows[at]] + count)
            count += len(own["pixels"])
        return Chunk(Descriptions.joined(parts), torch.cat(pairs), np.concatenate([self.rows[at] for at in groups]))


def describe_pairs(
    words: WordSet, model: type[PairModel], degradation: str | None = None
) -> tuple[Descriptions, Tensor]:
    """Descriptions as a scan would make them, and `WordSet.pairs` as rows of them, all in memory."""
    return PairChunks(words, model, np.arange(len(words.pairs)), degradation).joined(range(len(words.groups)))[:2]


def describe_words(words: WordSet, model: type[PairModel], chosen: np.ndarray) -> Descriptions:
    """One row for each of the ``chosen`` words, which must be among those that are paired."""
    groups = np.unique(group := words.word_group[chosen])
    described, parts, places = _Groups(words, groups, _words_of_group, model), [], indices_by(group)
    for at, own in enumerate(places):
        arrays, slots = described.read(at), np.searchsorted(words.groups[groups[at]], chosen[own])
        parts.append(Descriptions(arrays["features"][slots], arrays["pixels"][slots]))
    order = np.argsort(np.concatenate(places))
    return Descriptions(*(each[order] for each in Descriptions.joined(parts)))

"""Words with known pens, and the pairs that they form."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from inkml.data.cache import digest
from inkml.records import Box

MAX_GROUP = 24
HAND = 5  # words of one pen in a dealt group


@dataclass(frozen=True)
class WordSet:
    """Word crops ``[H, W, 3]`` on a 0-255 scale, with one label of each kind a word; ``""`` is unknown."""

    crops: Sequence[np.ndarray]
    pen: np.ndarray
    document: np.ndarray
    writer: np.ndarray
    paper: np.ndarray  # words on one kind of paper may be paired across documents
    pens_are_global: bool = True  # false if a pen's name means nothing outside its page
    boxes: Sequence[Box] | None = None  # where each word stands in its document

    @classmethod
    def of(
        cls,
        crops: Sequence[np.ndarray],
        pen: Sequence[object],
        document: Sequence[object],
        writer: Sequence[object] | None = None,
        paper: Sequence[object] | None = None,
        pens_are_global: bool = True,
    ) -> "WordSet":
        if not pens_are_global:
            pen = [f"{page}/{name}" for page, name in zip(document, pen, strict=True)]
        labels = [
            np.array([""] * len(crops) if each is None else list(each), str) for each in (pen, document, writer, paper)
        ]
        if any(len(each) != len(crops) for each in labels):
            raise ValueError(f"expected {len(crops)} labels of each kind, got {[len(each) for each in labels]}")
        return cls(crops, labels[0], labels[1], labels[2], labels[3], pens_are_global)

    def __len__(self) -> int:
        return len(self.crops)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The sets of words that are paired with each other: as a rule, one document's.

        Long documents and those with many pens are dealt into small two-pen groups, so that pairs grow in
        step with words. If no document has two pens, words are dealt across documents.
        """
        documents = indices_by(self.document)
        if all(len(set(self.pen[words])) == 1 for words in documents):
            documents = [np.arange(len(self))]
        rng = np.random.default_rng(0)
        groups = []
        for words in documents:
            small = len(words) <= MAX_GROUP and len(set(self.pen[words])) <= 2
            groups += [words] if small else self._deal(words, rng)
        return [words for words in groups if len(words) > 1]

    def _deal(self, words: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        piles = [
            np.array_split(rng.permutation(words[own]), -(-len(own) // HAND)) for own in indices_by(self.pen[words])
        ]
        groups = []
        while piles := [pile for pile in piles if pile]:
            sizes = np.array([len(pile) for pile in piles])
            chosen = rng.choice(len(piles), min(2, len(piles)), replace=False, p=sizes / sizes.sum())
            groups.append(np.sort(np.concatenate([piles[at].pop() for at in chosen])))
        return groups

    @cached_property
    def pairs(self) -> np.ndarray:
        """``[P, 2]``, each pair once. Models are symmetric, so it stands for both orders."""
        return np.array([pair for words in self.groups for pair in combinations(words, 2)], np.int64).reshape(-1, 2)

    @cached_property
    def pair_group(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.groups)), [len(words) * (len(words) - 1) // 2 for words in self.groups])

    @cached_property
    def different(self) -> np.ndarray:
        return self.pen[self.pairs[:, 0]] != self.pen[self.pairs[:, 1]]

    @cached_property
    def hashes(self) -> dict[str, str]:
        pixels = hashlib.sha256()
        for crop in self.crops:
            pixels.update(f"{crop.shape}{crop.dtype}".encode() + crop.tobytes())
        labels = digest(*(each.tolist() for each in (self.pen, self.document, self.writer, self.paper)))
        return {"pixels": pixels.hexdigest(), "labels": labels}


def indices_by(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.unique(labels[order], return_index=True)[1][1:])


def natural(label: str) -> tuple[bool, int, str]:
    """A sort key that puts pen 2 before pen 10."""
    return not label.isdecimal(), int(label) if label.isdecimal() else 0, label

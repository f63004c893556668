"""Words with their pens, and the pairs that they form."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from inkml.data.cache import LazyArrays, digest
from inkml.records import Box

MAX_GROUP = 24
LABELS = ("pen", "document", "writer", "paper")
HAND = 5  # words of one pen in a dealt group


class Source(NamedTuple):
    file: str
    page: int  # from 1
    box: Box


@dataclass(frozen=True)
class WordSet:
    """Word crops ``[H, W, 3]`` on a 0-255 scale, with one label of each kind a word; ``""`` is unknown.

    The pen and document of a word from an unlabelled page are ``FILE#PAGE``, and its paper is the folder.
    """

    crops: Sequence[np.ndarray]
    pen: np.ndarray
    document: np.ndarray
    writer: np.ndarray
    paper: np.ndarray  # words on one kind of paper may be paired across documents
    pens_are_global: bool = True  # false if a pen's name means nothing outside its page
    boxes: Sequence[Box] | None = None  # where each word stands in its document
    files: Sequence[tuple[str, int]] | None = None  # and that document's file and page
    # For unlabelled pages:
    allowed: Sequence[np.ndarray | None] | None = None  # [H, W]: the word's own strokes, without print or neighbours
    couple: np.ndarray | None = None  # shared by two pages that are taken to differ in pen; -1 for labelled words
    capture: np.ndarray | None = None  # [N, 4]: the log of the page's paper colour, and how uneven that is

    @classmethod
    def of(
        cls,
        crops: Sequence[np.ndarray],
        pen: Sequence[object] | np.ndarray,
        document: Sequence[object] | np.ndarray,
        writer: Sequence[object] | None = None,
        paper: Sequence[object] | None = None,
        pens_are_global: bool = True,
    ) -> WordSet:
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

    def source(self, at: int) -> Source:
        """Where a word comes from. For a set that was made in memory, the file is the document's name."""
        height, width = (0, 0) if self.boxes else self.crops[at].shape[:2]
        file, page = self.files[at] if self.files else (str(self.document[at]), 1)
        return Source(file, page, self.boxes[at] if self.boxes else Box(0, 0, width, height))

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.couple is None else self.couple < 0

    def take(self, chosen: np.ndarray) -> WordSet:
        """The words at some positions, or under a mask."""
        places = np.arange(len(self))[chosen]

        def part(column: Any) -> Any:
            if column is None or isinstance(column, bool):
                return column
            if isinstance(column, LazyArrays):
                return LazyArrays(column.items[at] for at in places)
            return column[places] if isinstance(column, np.ndarray) else [column[at] for at in places]

        return WordSet(*(part(getattr(self, field.name)) for field in fields(self)))

    def with_pages(self, pages: WordSet) -> WordSet:
        """These labelled words, followed by those of unlabelled pages."""
        assert self.couple is None and pages.couple is not None and pages.capture is not None
        sources = [each.source(at) for each in (self, pages) for at in range(len(each))]
        labels = (np.append(getattr(self, name), getattr(pages, name)) for name in LABELS)
        return WordSet(
            LazyArrays(LazyArrays(self.crops).items + LazyArrays(pages.crops).items),
            **dict(zip(LABELS, labels, strict=True)),
            pens_are_global=self.pens_are_global,
            boxes=[source.box for source in sources],
            files=[source[:2] for source in sources],
            allowed=LazyArrays([None] * len(self) + LazyArrays(pages.allowed or ()).items),
            couple=np.pad(pages.couple, (len(self), 0), constant_values=-1),
            capture=np.pad(pages.capture, ((len(self), 0), (0, 0))),
        )

    def pixels_of(self, group: int) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
        """A group's crops, and their `allowed` masks."""
        words = self.groups[group]
        return [self.crops[at] for at in words], [self.allowed[at] if self.allowed else None for at in words]

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The sets of words that are paired with each other: as a rule, one document's.

        Long documents and those with many pens are dealt into small two-pen groups, so that pairs grow in
        step with words. If no document has two pens, words are dealt across documents.
        The groups of unlabelled pages come last, each with words from all over the two pages of a couple.
        """
        labelled, unlabelled = np.flatnonzero(self.labelled), np.flatnonzero(~self.labelled)
        documents = [labelled[own] for own in indices_by(self.document[labelled])]
        if all(len(set(self.pen_number[words])) == 1 for words in documents):
            documents = [labelled]
        rng = np.random.default_rng(0)
        groups: list[np.ndarray] = []
        for words in documents:
            small = len(words) <= MAX_GROUP and len(set(self.pen_number[words])) <= 2
            groups += [words] if small else self._deal(words, rng)
        if self.couple is not None and len(unlabelled):
            groups += [each for own in indices_by(self.couple[unlabelled]) for each in self._share(unlabelled[own])]
        return [words for words in groups if len(words) > 1]

    def _share(self, words: np.ndarray) -> list[np.ndarray]:
        rng, count = np.random.default_rng(0), -(-len(words) // MAX_GROUP)
        shuffled = rng.permutation(words)
        by_page = shuffled[np.argsort(self.pen_number[shuffled], kind="stable")]
        return [np.sort(by_page[first::count]) for first in range(count)]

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
        pairs = [words[np.transpose(np.triu_indices(len(words), 1))] for words in self.groups]
        return np.concatenate([np.zeros((0, 2), np.int64), *pairs])

    @cached_property
    def pair_group(self) -> np.ndarray:
        sizes = np.array([len(words) for words in self.groups], int)
        return np.repeat(np.arange(len(sizes)), sizes * (sizes - 1) // 2)

    @cached_property
    def word_group(self) -> np.ndarray:
        """-1 for a word that is in no pair."""
        group = np.full(len(self), -1)
        group[self.pairs] = self.pair_group[:, None]
        return group

    @cached_property
    def pen_number(self) -> np.ndarray:
        """`pen` as integers, which a million pairs can index in little memory."""
        return np.unique(self.pen, return_inverse=True)[1]

    @cached_property
    def different(self) -> np.ndarray:
        return np.not_equal(*self.pen_number[self.pairs].T)

    @cached_property
    def pair_is_labelled(self) -> np.ndarray:
        return self.labelled[self.pairs[:, 0]]

    @cached_property
    def group_hashes(self) -> list[str]:
        return [_hash([*crops, *allowed]) for crops, allowed in map(self.pixels_of, range(len(self.groups)))]

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Paths of unlabelled pages stay out, so that the folder may move."""
        labels = (getattr(self, name)[self.labelled].tolist() for name in LABELS)
        return {"pixels": digest(self.group_hashes), "labels": digest(*labels)}


def _hash(arrays: Sequence[np.ndarray | None]) -> str:
    content = hashlib.sha256()
    for array in arrays:
        if array is not None:
            content.update(f"{array.shape}{array.dtype}".encode() + array.tobytes())
    return content.hexdigest()


def indices_by(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.unique(labels[order], return_index=True)[1][1:])


def natural(label: str) -> tuple[bool, int, str]:
    """A sort key that puts pen 2 before pen 10."""
    return not label.isdecimal(), int(label) if label.isdecimal() else 0, label

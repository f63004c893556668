"""Whole scans with their word boxes, and the altered and unaltered pages derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inkml.data.word_files import AS_SCAN, label
from inkml.features.filters import dilate
from inkml.features.word import Word
from inkml.io.documents import open_document
from inkml.io.tables import BOX_COLUMNS, Row, read_table
from inkml.records import Box


@dataclass(frozen=True)
class LabelledWord:
    box: Box
    pen: str
    role: str
    field: str


@dataclass(frozen=True)
class LabelledPage:
    path: Path
    paper: str
    words: Sequence[LabelledWord]
    other: Sequence[Box]  # handwriting whose boxes are loose and whose pens are unknown

    @property
    def pens(self) -> frozenset[str]:
        return frozenset(word.pen for word in self.words if word.pen)

    def read(self) -> np.ndarray:
        page = open_document(self.path).read_only_page(AS_SCAN)
        for word in self.words:
            page.check_box(word.box)
        return page.picture()

    def fields(self, shape: tuple[int, ...], margin: int) -> list[Box]:
        """Around each field's words, and so around the commas between them, which have no box."""
        by_field: dict[object, list[Box]] = {}
        for word in self.words:
            by_field.setdefault(word.field or word.box, []).append(word.box)
        return [Box.around(boxes).grown(margin, shape, 4) for boxes in by_field.values()]


def labelled_pages(rows: Sequence[tuple[Path, Row]], other_table: Path | None) -> list[LabelledPage]:
    other: dict[Path, list[Box]] = {}
    for row in read_table(other_table, BOX_COLUMNS) if other_table else ():
        other.setdefault(row.path("image").resolve(), []).append(row.box())
    by_page: dict[Path, list[Row]] = {}
    for path, row in rows:
        by_page.setdefault(path.resolve(), []).append(row)
    return [
        LabelledPage(
            path,
            label(own[0], "paper") or label(own[0], "bank"),
            [LabelledWord(row.box(), *(label(row, name) for name in ("pen", "role", "field"))) for row in own],
            other.get(path, []),
        )
        for path, own in by_page.items()
    ]


def keep_only(
    rgb: np.ndarray, page: LabelledPage, kept: Sequence[LabelledWord], rng: np.random.Generator
) -> np.ndarray:
    """Paint the fields' other handwriting over with the paper around it."""
    spared, painted = np.zeros(rgb.shape[:2], bool), rgb.copy()
    for word in kept:
        spared[word.box.slices] = True
    for area in page.fields(rgb.shape, 2):
        strokes = Word.of(rgb[area.slices]).strokes
        paper = strokes.paper.permute(1, 2, 0).numpy()
        gone = dilate(strokes.mask, 3).numpy() & ~spared[area.slices]
        painted[area.slices][gone] = (paper[gone] + rng.normal(0, 2, (gone.sum(), 1))).clip(0, 255)
    return painted


def derived_pages(page: LabelledPage, rng: np.random.Generator) -> dict[str, list[LabelledWord]]:
    """Which words to keep for a single-ink page and for pages with one addition; all have as many words."""
    original = [word for word in page.words if word.role == "original"]
    chosen = {"single_ink": original} if len(original) > 1 else {}
    for name, digits in (("one_word", False), ("digits_only", True)):
        added = [
            word
            for word in page.words
            if word.role == "added"
            and ("digit" in word.field) == digits
            and any(o.field == word.field for o in original)
        ]
        if added and len(original) > 1:
            addition = added[rng.integers(len(added))]
            neighbour = next(word for word in original if word.field == addition.field)
            spare = [word for word in original if word is not neighbour]
            dropped = spare[rng.integers(len(spare))]
            chosen[name] = [addition, *(word for word in original if word is not dropped)]
    return chosen

"""Simulated notes, pages and word sets, with their truth."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from inkml.data.synthetic.handwriting import Writer, write_word
from inkml.data.synthetic.optics import Ink, Sheet, ink_set
from inkml.data.word_set import WordSet
from inkml.records import Box

WRITERS = 7
PANGRAM = "the quick brown fox jumps over the lazy dog"
VOCABULARY = "one two three four five six seven eight nine ten forty sixty hundred thousand only pay 4 7 25 380 6900"


class Scale(NamedTuple):
    unit: float
    nib: float


CUBE_SCALE = Scale(3.7, 2.3)
SCAN_SCALE = Scale(8.5, 3.8)  # about 300 dpi


class Phrase(NamedTuple):
    text: str
    ink: Ink
    writer: int = 0


class Written(NamedTuple):
    box: Box
    line: int
    phrase: Phrase


def write_page(
    lines: Sequence[Sequence[Phrase]],
    scale: Scale,
    rng: np.random.Generator,
    width: int | None = None,
    origin: tuple[int, int] | None = None,
) -> tuple[Sheet, list[Written]]:
    """A sheet just large enough for ``lines``, or ``width`` wide, and its words."""
    margin, pitch = round(4 * scale.unit), round(14 * scale.unit)
    (left, top), placed = origin or (margin, margin), []
    for number, phrases in enumerate(lines):
        x = left
        for phrase in phrases:
            for text in phrase.text.split():
                writer, nib = Writer.numbered(phrase.writer), scale.nib * phrase.ink.nib
                cover, thickness = write_word(text, writer, scale.unit, nib, rng)
                y = top + number * pitch + round(rng.uniform(-0.4, 0.4) * scale.unit)
                placed.append((cover, thickness, x, y, number, phrase._replace(text=text)))
                x += cover.shape[1] + round(rng.uniform(2, 3.5) * scale.unit)
    width = width or margin + max(x + cover.shape[1] for cover, _, x, *_ in placed)
    sheet, words = Sheet(top + margin + len(lines) * pitch, width, rng), []
    for cover, thickness, x, y, number, phrase in placed:
        if x < width:
            sheet.put(cover, thickness, x, y, phrase.ink)
            rows = np.flatnonzero(cover.any(1)) + y
            box = Box(x, int(rows[0]) - 3, min(width, x + cover.shape[1]), int(rows[-1]) + 4)
            words.append(Written(box, number, phrase))
    return sheet, words


def random_text(words: int, rng: np.random.Generator) -> str:
    return " ".join(rng.choice(VOCABULARY.split(), words))


@lru_cache(maxsize=2)  # for the trials of a sweep
def simulated_words(documents: int, seed: int) -> WordSet:
    """Scans that each hold nine words by two writers, in two inks of one colour."""
    rng, inks = np.random.default_rng(seed), ink_set(seed)
    pairs = [*combinations(inks[:5], 2), *combinations(inks[5:], 2)]
    crops, phrases, names, boxes = [], [], [], []
    for number in range(documents):
        writers = rng.choice(WRITERS, 2, replace=False).tolist()
        counts = rng.permutation([3, 6])
        own = zip(counts, pairs[number * 7 % len(pairs)], writers, strict=True)
        sheet, words = write_page([[Phrase(random_text(n, rng), ink, hand) for n, ink, hand in own]], SCAN_SCALE, rng)
        scan = sheet.scan()
        crops += [scan[word.box.slices].copy() for word in words]
        phrases += [word.phrase for word in words]
        boxes += [word.box for word in words]
        names += [f"simulated{number}"] * len(words)
    labelled = WordSet.of(crops, [each.ink.name for each in phrases], names, [each.writer for each in phrases])
    return replace(labelled, boxes=boxes)


def simulated_note(ink: Ink, writer: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One sentence in one ink, the size of a note of the UWA set: a raw cube and its labels."""
    rng = np.random.default_rng([seed, writer, *ink.name.encode()])
    sheet, _ = write_page([[Phrase(PANGRAM, ink, writer)]], CUBE_SCALE, rng, width=627)
    return sheet.cube(), sheet.labels

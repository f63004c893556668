"""Lines of writing whose pixels have known inks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inkml.cubes.spectra import InkPixels, find_ink_pixels
from inkml.data.simulated import WRITERS, simulated_note
from inkml.data.synthetic.optics import ink_set
from inkml.data.word_set import WordSet, indices_by, natural
from inkml.features.word import Word
from inkml.io.documents import blaming, open_document
from inkml.io.masks import read_mask
from inkml.io.page import Page
from inkml.io.tables import read_table
from inkml.records import InputError
from inkml.settings import Settings
from inkml.writing.blobs import label_blobs
from inkml.writing.lines import assign_lines

CPU = torch.device("cpu")
AS_CUBE = Settings(kind="cube")


@dataclass(frozen=True)
class LabelledCube:
    pixels: InkPixels
    inks: Tensor  # [N], from 0
    pair: str  # which inks it holds
    group: str  # cubes that share a writer or a sheet, and so must stay on one side of a split


@dataclass(frozen=True)
class Note:
    """Writing in one ink."""

    pixels: InkPixels
    pen: str
    writer: str
    colour: str


def labelled(page: Page, labels: np.ndarray, pair: str, group: str) -> LabelledCube:
    """``labels`` is ``[H, W]``, with 0 for paper."""
    if labels.shape != page.pixels.shape[:2]:
        raise InputError(f"the mask is {list(labels.shape)}, but the cube is {list(page.pixels.shape[:2])}")
    truth = torch.from_numpy(labels.astype(np.int64))
    pixels = find_ink_pixels(page, AS_CUBE.cube, CPU, labels > 0)
    if not len(pixels):
        raise InputError("the mask marks no ink")
    return LabelledCube(pixels, truth[pixels.y, pixels.x].unique(return_inverse=True)[1], pair, group)


def read_labelled(cube: Path, mask: Path, pair: str, group: str) -> LabelledCube:
    page, labels = open_document(cube).read(AS_CUBE), read_mask(mask)
    with blaming(mask):
        return labelled(page, labels, pair, group)


def load_cube_table(path: Path) -> list[LabelledCube]:
    """A CSV with ``cube,mask``, and optionally ``pair`` and ``group``."""
    cubes = [
        read_labelled(
            row.path("cube"),
            row.path("mask"),
            row.cells.get("pair") or "all",
            row.cells.get("group") or row.cells["cube"],
        )
        for row in read_table(path, ("cube", "mask"))
    ]
    return _on_shared_bands(cubes, path)


def _on_shared_bands[Item: (LabelledCube, Note)](items: list[Item], table: Path) -> list[Item]:
    """A band that is left out of one cube is left out of all, so that a column means the same band in each."""
    shared = reduce(np.intersect1d, [np.asarray(each.pixels.bands) for each in items])
    if not len(shared):
        raise InputError(f"{table}: no band is usable in all the cubes")
    return [replace(each, pixels=each.pixels.with_bands(shared)) for each in items]


def load_note_table(path: Path) -> list[Note]:
    """A CSV with ``cube,pen,writer``, and optionally ``colour``."""
    notes, counts = [], set()
    for row in read_table(path, ("cube", "pen", "writer")):
        page = open_document(row.path("cube")).read(AS_CUBE)
        pixels = find_ink_pixels(page, AS_CUBE.cube, CPU)
        counts.add(page.pixels.shape[2])
        if not len(pixels):
            raise row.error("the cube holds no ink")
        if len(counts) > 1:
            raise row.error("the cube has another number of bands than the first")
        notes.append(Note(pixels, *(row.cells.get(name, "").lower() for name in ("pen", "writer", "colour"))))
    return _on_shared_bands(notes, path)


def simulated_notes(seed: int, writers: int = WRITERS) -> list[Note]:
    notes = []
    for ink in ink_set(seed):
        for writer in range(writers):
            cube, labels = simulated_note(ink, writer, seed)
            notes.append(Note(labelled(Page.of(cube), labels, "", "").pixels, ink.name, str(writer), ink.name[:-1]))
    return notes


def join(parts: Sequence[tuple[InkPixels, Tensor]], pair: str, group: str) -> LabelledCube:
    """One cube from pixels and their inks."""
    x, y, spectra = (torch.cat([getattr(pixels, name) for pixels, _ in parts]) for name in ("x", "y", "spectra"))
    height, width = (max(pixels.shape[axis] for pixels, _ in parts) for axis in (0, 1))
    order = (x * height + y).argsort()
    inks = torch.cat([inks for _, inks in parts])
    return LabelledCube(InkPixels(x, y, spectra, (height, width)).take(order), inks[order], pair, group)


def splice(left: Note, right: Note, share: float = 0.5) -> LabelledCube:
    """Luo section II: the left part of one note, and the right ``share`` of another's width."""
    first, last = max(left.pixels.x[0], right.pixels.x[0]), min(left.pixels.x[-1], right.pixels.x[-1])
    cut = last - share * (last - first)
    halves = [left.pixels.take(left.pixels.x < cut), right.pixels.take(right.pixels.x >= cut)]
    parts = [(half, torch.full_like(half.x, ink)) for ink, half in enumerate(halves)]
    return join(parts, f"{left.pen}-{right.pen}", left.writer)


def spliced(notes: Sequence[Note], share: float = 0.5) -> Iterator[LabelledCube]:
    """Every two notes of one writer in different pens of one colour."""
    for left, right in combinations(sorted(notes, key=lambda note: natural(note.pen)), 2):
        if (left.writer, left.colour) == (right.writer, right.colour) and left.pen != right.pen:
            yield splice(left, right, share)


def move_strokes(cube: LabelledCube, host: int, share: float, rng: np.random.Generator) -> LabelledCube:
    """The ``host`` ink's writing, with neighbouring strokes of the other ink put in as ``share`` of the pixels.

    The host's pixels that the new strokes would cover or touch are removed.
    """
    own, other = cube.pixels.take(cube.inks == host), cube.pixels.take(cube.inks != host)
    count = round(share * len(own) / (1 - share))
    start = int(rng.integers(len(other) - count))
    moved = other.take(torch.arange(start, start + count))
    pieces = moved.at(label_blobs(moved.mask.numpy())[0]).long()
    moved = moved.take(pieces.bincount()[pieces] >= 4)  # not the crumbs that the cut leaves
    span = int(moved.x[-1] - moved.x[0])
    left = int(rng.integers(int(own.x[0]), int(own.x[-1]) - span))
    moved = replace(moved, x=moved.x - moved.x[0] + left)
    own = own.take((own.x < left - 1) | (own.x > left + span + 1))
    return join([(own, torch.zeros_like(own.x)), (moved, torch.ones_like(moved.x))], cube.pair, cube.group)


def lines_from_words(words: WordSet) -> Iterator[LabelledCube]:
    """Each line of a scanned document as a three-band cube, with its words at their own columns."""
    assert words.boxes is not None
    for document in indices_by(words.document):
        pens = sorted(set(words.pen[document].tolist()), key=natural)
        lines = np.array(assign_lines([words.boxes[at] for at in document]))
        for line in (document[own] for own in indices_by(lines)):
            left, top = (min(words.boxes[at][axis] for at in line) for axis in (0, 1))
            parts = []
            for at in line:
                strokes, box = Word.of(words.crops[at]).strokes, words.boxes[at]
                y, x = strokes.mask.nonzero(as_tuple=True)
                spectra = (1 - strokes.absorption[:, y, x].T).clamp(min=0)
                pixels = InkPixels(x + box.x0 - left, y + box.y0 - top, spectra, (box.y1 - top, box.x1 - left))
                parts.append((pixels, torch.full_like(x, pens.index(words.pen[at]))))
            yield join(parts, "-".join(pens), str(words.document[line[0]]))

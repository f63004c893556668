"""Whole pages as a scan measures them before any model has a part, cached, with the pen of each piece."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from inkml.data.cache import Arrays, cached_files, opened
from inkml.data.synthetic.nuisances import with_nuisances
from inkml.data.word_files import AS_SCAN
from inkml.data.word_set import WordSet, indices_by
from inkml.features.measure import Measurements
from inkml.io.documents import open_document
from inkml.models.writing_finder import finder_path, load_finder
from inkml.scans.capture import MIN_STROKE_WIDTH
from inkml.scans.describe import measure_page
from inkml.writing.detection import Detection, detect_writing, writing_maps
from inkml.writing.layout import Layout
from inkml.writing.words import find_words

LAYOUT = ("word", "corners", "moments", "background", "line", "is_sure", "given")
MEASURED = ("features", "pixels", "ink", "width", "paper")
VIEWS = 2
UNKNOWN = "?"  # starts the name of a pen that holds for one line, and may equal any other
INSIDE = 0.8  # of a piece's length, in the boxes of one pen


class MeasuredPage(NamedTuple):
    layout: Layout  # without its maps
    measured: Measurements
    pen: np.ndarray  # of each piece; "" where it stands between two pens
    source: str  # "" for labelled words, or the folder
    number: int
    is_simulated: bool  # the same page again, `with_nuisances`

    @property
    def main_pen(self) -> str:
        names, pen = np.unique(self.pen, return_inverse=True)
        is_named = (names != "") & ~np.char.startswith(names, UNKNOWN)
        ink = np.bincount(pen, self.measured.ink.numpy()) * is_named
        return str(names[ink.argmax()]) if ink.any() else ""


def measured_pages(words: WordSet, chosen: np.ndarray, most: int, fewest: int = 0) -> Iterator[MeasuredPage]:
    """A seeded draw of the pages that the ``chosen`` words stand on; none if there are under ``fewest``."""
    if words.files is None or words.boxes is None:
        return
    pages = [chosen[own] for own in indices_by(words.document[chosen])]
    pages = [own for own in pages if Path(words.source(own[0]).file).is_file()]
    pages = [pages[at] for at in np.sort(np.random.default_rng(0).permutation(len(pages))[:most])]
    if len(pages) < fewest:
        return
    finder = hashlib.sha256(finder_path(AS_SCAN.finder).read_bytes()).hexdigest()
    places = [words.source(own[0])[:2] for own in pages]
    keys = [("pieces", open_document(file).sha256(), number, finder) for file, number in places]
    files = cached_files(keys, _measure, lambda at: (*places[at], int(keys[at][1][:12], 16)), "measuring")
    for number, (own, file) in enumerate(zip(pages, files, strict=True)):
        for view, (layout, measured) in enumerate(_read(file)):
            if measured.width.median() < MIN_STROKE_WIDTH:  # a scan would refuse it
                continue
            if words.labelled[own[0]]:
                pen, source = _pens(layout, np.array([words.boxes[at] for at in own]), words.pen[own]), ""
            else:
                pen, source = np.repeat(words.pen[own[0]], len(layout.word)), str(words.paper[own[0]])
            if (page := MeasuredPage(layout, measured, pen, source, number, view > 0)).main_pen:
                yield page


@torch.inference_mode()
def _measure(file: str, number: int, seed: int) -> Arrays:
    cpu, rng, arrays = torch.device("cpu"), np.random.default_rng([seed, number]), {}
    rgb = open_document(file).read(AS_SCAN, number - 1).rgb()
    for view in range(VIEWS):
        layout = find_words(detect_writing([rgb], partial(writing_maps, load_finder(AS_SCAN.finder, cpu)))[0])
        if layout.is_sure.sum() < 2:
            break
        measured, detection = measure_page(layout, cpu), layout.detection
        arrays[f"scale{view}"] = np.array([detection.shrink, detection.sideways, layout.stroke_width], float)
        arrays |= {f"{name}{view}": getattr(layout, name) for name in LAYOUT}
        arrays |= {f"{name}{view}": getattr(measured, name).numpy() for name in MEASURED}
        if view + 1 < VIEWS:
            rgb = with_nuisances(rgb, layout.boxes_of(layout.words[layout.is_sure]), rng)
    return arrays or {"nothing": np.zeros(1)}


def _read(file: str) -> Iterator[tuple[Layout, Measurements]]:
    with opened(file) as stored:
        arrays, blank = {name: stored.get_tensor(name) for name in stored.offset_keys()}, np.zeros((0, 0), int)
    for view in (view for view in range(VIEWS) if f"scale{view}" in arrays):
        shrink, sideways, width = arrays[f"scale{view}"]
        detection = Detection(blank, blank, blank, blank, blank, int(shrink), bool(sideways))
        layout = Layout(detection, blank, width, *(arrays[f"{name}{view}"] for name in LAYOUT))
        yield layout, Measurements(**{name: torch.from_numpy(arrays[f"{name}{view}"]) for name in MEASURED}, masks=())


def _pens(layout: Layout, boxes: np.ndarray, pens: np.ndarray) -> np.ndarray:
    """A piece outside the boxes, such as a comma, has the pen that stands on both sides of it in its line."""
    along, across = (1, 0) if layout.detection.sideways else (0, 1)
    corners, line = layout.corners * layout.detection.shrink, layout.line[layout.word]
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    low, high = (
        np.maximum(corners[:, along, None], boxes[:, along]),
        np.minimum(corners[:, 2 + along, None], boxes[:, 2 + along]),
    )
    is_level = (centres[:, across, None] >= boxes[:, across]) & (centres[:, across, None] < boxes[:, 2 + across])
    shares = (high - low).clip(0) * is_level / (corners[:, 2 + along] - corners[:, along])[:, None]
    pen = pens[shares.argmax(1)]
    own = (shares * (pen[:, None] == pens)).sum(1)
    known, pen = (own > INSIDE) & (shares.sum(1) - own < 1 - INSIDE), pen.astype(object)
    for at in np.flatnonzero(~known):
        others = np.flatnonzero(known & (line == line[at]))
        others = others[np.argsort(centres[others, along])]
        after = int(np.searchsorted(centres[others, along], centres[at, along]))
        beside = set(pen[others[max(0, after - 1) : after + 1]])
        beside |= set(pens[shares[at] > 0])
        pen[at] = f"{UNKNOWN}{line[at]}" if not beside else beside.pop() if len(beside) == 1 else ""
    return pen.astype(str)

"""Labelled pages as the finder sees them: half-size absorption, with a label for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from inkml.data.blank_forms import shared_print
from inkml.data.labelled_pages import LabelledPage
from inkml.data.synthetic.degrade import as_bytes
from inkml.features.filters import dilate, erode
from inkml.features.word import Word
from inkml.records import Box
from inkml.writing.sheet import absorption_of, marks_of

PRINT, IGNORED, WRITING = 0, 128, 255
PRINTED, FAINT_FRAME = 0.25, 0.14  # absorption in the blank form


@dataclass(frozen=True)
class FinderPage:
    pixels: np.ndarray  # [h, w, 4]: absorption and label
    words: list[np.ndarray]  # each word's absorption alone, at full size


def flat(rgb: np.ndarray) -> np.ndarray:
    half = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return as_bytes(255 * absorption_of(Word.of(half).rgb).permute(1, 2, 0).numpy())


def finder_pages(pages: Sequence[LabelledPage]) -> list[FinderPage]:
    flats = [flat(page.read()) for page in pages]
    forms: dict[int, np.ndarray | None] = {}
    for paper in {page.paper for page in pages}:
        own = [at for at, page in enumerate(pages) if page.paper == paper]
        forms |= zip(own, shared_print([flats[at][..., 1].copy() for at in own]), strict=True)
    return [_labelled(page, flats[at], forms[at]) for at, page in enumerate(pages)]


def _cut_out(absorption: torch.Tensor, mask: torch.Tensor) -> np.ndarray:
    return as_bytes(255 * (absorption * mask).permute(1, 2, 0).numpy())


def _frames(dark: torch.Tensor) -> torch.Tensor:
    """Long straight runs."""
    return dilate(erode(dark, 0, 60), 0, 62) | dilate(erode(dark, 25, 0), 27, 0)


def _printed(form: torch.Tensor) -> torch.Tensor:
    return dilate(marks_of(form, PRINTED), 1) | _frames(dilate(marks_of(form - erode(form, 4), FAINT_FRAME), 1))


def _labelled(page: LabelledPage, absorption: np.ndarray, form: np.ndarray | None) -> FinderPage:
    rgb, words = page.read(), []
    labels = torch.full(rgb.shape[:2], PRINT, dtype=torch.uint8)
    printed = None if form is None else _printed(torch.from_numpy(cv2.resize(form, rgb.shape[1::-1])) / 255)
    loose = [box.grown(2, rgb.shape, 10) for box in page.other]
    for area in (*page.fields(rgb.shape, 24), *loose):
        word = _label_loose_area(rgb, area, labels, printed)
        if word is not None and area in loose:
            words.append(word)
    for box in (word.box for word in page.words):
        strokes, own = Word.of(rgb[box.slices]).strokes, labels[box.slices]
        pen = strokes.mask if printed is None else strokes.mask & ~dilate(printed[box.slices], 1)
        if printed is None:
            own[dilate(pen, 5)] = IGNORED
        own[dilate(pen, 1)] = WRITING
        words.append(_cut_out(strokes.absorption, dilate(pen, 2) & strokes.clear))
    small = cv2.resize(labels.numpy(), absorption.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return FinderPage(np.dstack([absorption, small]), words)


def _label_loose_area(
    rgb: np.ndarray, area: Box, labels: torch.Tensor, printed: torch.Tensor | None
) -> np.ndarray | None:
    """An area that holds both print and handwriting. With the blank form they can be parted; gives the writing."""
    strokes, own = Word.of(rgb[area.slices]).strokes, labels[area.slices]
    if printed is None:
        own[~_frames(dilate(strokes.darkness > 0.3, 1)) & strokes.clear] = IGNORED
        return None
    away = ~dilate(printed[area.slices], 2) & strokes.clear
    own[~printed[area.slices]] = IGNORED
    own[dilate(strokes.mask & away, 1)] = WRITING
    return _cut_out(strokes.absorption, dilate(strokes.mask & away, 2) & away)

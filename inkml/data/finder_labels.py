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
from inkml.features.strokes import luma
from inkml.features.word import Word
from inkml.records import Box
from inkml.writing.blobs import label_blobs, smeared
from inkml.writing.lines import mask_stroke_width
from inkml.writing.sheet import absorption_of, darkness_of, flatten, flatten_at, marks_of

PRINT, IGNORED, WRITING = 0, 128, 255
PRINTED, FAINT_FRAME = 0.25, 0.14  # absorption in the blank form
WIDEST_STROKE = 7  # pixels; a page with wider ones is shrunk to about 300 dpi
RULE, RULE_SLOPES = 240, (-0.06, -0.04, -0.02, 0, 0.02, 0.04, 0.06)  # a straight run this long is printed
PHRASE_GAP, SMALLEST_PHRASE = 50, 300  # pixels; pixels of ink
CPU = torch.device("cpu")


@dataclass(frozen=True)
class FinderPage:
    pixels: np.ndarray  # [h, w, 4]: absorption and label
    words: list[np.ndarray]  # each word's or phrase's absorption alone, at full size
    paper: str = ""  # pages of a rare paper are drawn more often than their share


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
    if not page.other:  # nothing says that the boxes hold all the handwriting, so a mark must be known to be print
        dark = marks_of(luma(absorption_of(Word.of(rgb).rgb)))
        labels[dilate(dark, 2) & ~(_rules(dark) if printed is None else printed)] = IGNORED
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
    return FinderPage(np.dstack([absorption, small]), words, page.paper)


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


def _at_300_dpi(rgb: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """A page's absorption, and where it is away from solid shapes."""
    page = flatten(rgb, CPU)
    width = page.shrink * mask_stroke_width(marks_of(luma(page.absorption)) & page.plain)
    page = flatten_at(rgb, int(width // WIDEST_STROKE) + 1, CPU)
    return page.absorption.clamp(min=0), page.plain


def _halved(absorption: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
    size = [max(1, side // 2) for side in labels.shape[::-1]]
    small = cv2.resize(as_bytes(255 * absorption.permute(1, 2, 0).numpy()), size, interpolation=cv2.INTER_AREA)
    return np.dstack([small, cv2.resize(labels.numpy(), size, interpolation=cv2.INTER_NEAREST_EXACT)])


def _rules_along_rows(marks: torch.Tensor) -> torch.Tensor:
    thick = dilate(marks, 2, 0).contiguous().numpy().astype(np.uint8)
    runs = np.zeros(thick.shape, bool)
    if thick.shape[1] > RULE:
        for slope in RULE_SLOPES:
            rise = round(slope * RULE / 2)
            line = np.zeros((2 * abs(rise) + 1, RULE + 1), np.uint8)
            cv2.line(line, (0, abs(rise) - rise), (RULE, abs(rise) + rise), 1)
            runs |= cv2.dilate(cv2.erode(thick, line, borderValue=0), line) > 0
    return torch.from_numpy(runs)


def _rules(marks: torch.Tensor) -> torch.Tensor:
    return _rules_along_rows(marks) | _rules_along_rows(marks.T).T


def _handwriting_and_rules(darkness: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Two masks for a page of about 300 dpi that holds nothing else. No network has a part in them."""
    marks = marks_of(darkness, 0.1)
    rules = _rules(marks)
    peaks = dilate(darkness, 2)
    free = marks & ~rules
    usual = float(np.quantile(peaks[free].numpy(), 0.7)) if free.any() else 1.0
    blobs, stats = label_blobs((free & (peaks > 0.4 * usual)).numpy())
    is_scrap_of_rule = (stats[:, 3] <= 6) & (stats[:, 2] > 4 * stats[:, 3])
    return torch.from_numpy(np.append(False, ~is_scrap_of_rule & (stats[:, 4] > 8))[blobs]), marks & rules


def handwriting_mask(rgb: np.ndarray) -> np.ndarray:
    """``[H, W]``: the strokes of a page on which all but the rules is handwriting, as a truth to judge finders by."""
    absorption, plain = _at_300_dpi(rgb)
    writing = _handwriting_and_rules(darkness_of(absorption))[0] & plain
    return cv2.resize(writing.byte().numpy(), rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0


def handwritten_page(rgb: np.ndarray, paper: str = "") -> FinderPage:
    """A page or a line on which all but the rules is handwriting."""
    absorption, plain = _at_300_dpi(rgb)
    darkness = darkness_of(absorption)
    writing, rules = _handwriting_and_rules(darkness)
    writing &= plain
    labels = torch.full(writing.shape, PRINT, dtype=torch.uint8)
    labels[dilate(marks_of(darkness), 2) & ~dilate(rules, 2) | dilate(writing, 4)] = IGNORED
    labels[dilate(writing, 1) & ~rules] = WRITING
    ink = _cut_out(absorption, dilate(writing, 2) & ~dilate(rules, 1))
    phrases, stats = label_blobs(smeared(writing.numpy(), 8, PHRASE_GAP))
    words = []
    for number, (x, y, width, height, _) in enumerate(stats.tolist(), 1):
        area = np.s_[y : y + height, x : x + width]
        if (writing.numpy()[area] & (own := phrases[area] == number)).sum() >= SMALLEST_PHRASE:
            words.append(ink[area] * own[..., None])
    return FinderPage(_halved(absorption, labels), words, paper)


def printed_page(rgb: np.ndarray, paper: str = "") -> FinderPage:
    """A page with no handwriting, such as a blank form."""
    absorption, plain = _at_300_dpi(rgb)
    return FinderPage(_halved(absorption, torch.full(plain.shape, PRINT, dtype=torch.uint8)), [], paper)

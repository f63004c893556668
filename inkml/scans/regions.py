"""From the inks of spans to a record's regions, ink map and examined share."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from inkml.records import Box, Region, Zone
from inkml.scans.describe import Description
from inkml.writing.coverage import Coverage, coverage
from inkml.writing.given_boxes import owner_map
from inkml.writing.layout import Layout, span_sums

SCRAP = 0.05  # of a box's ink


def regions_of(
    page: Description, spans: np.ndarray, inks: np.ndarray, scores: np.ndarray, boxes: Sequence[Box] | None
) -> tuple[list[Region], np.ndarray]:
    """The regions, and the span that stands for each. An ink of -1 and a score of NaN are none.

    A given box is one region, in its place in the order, unless it holds several words and shows a change of ink.
    """
    layout, ink = page.layout, span_sums(page.ink, spans)
    word, found = layout.word[spans[:, 0]], layout.boxes_of(spans)
    corners = np.array(found)
    lines, numbers = layout.line[word].tolist(), inks.tolist()

    def region(box: Box, at: int, score: float) -> tuple[Region, int]:
        number = None if numbers[at] < 0 else numbers[at]
        return Region(box, lines[at], number, None if math.isnan(score) else round(score, 4)), at

    def merged(box: Box, own: np.ndarray) -> tuple[Region, int]:
        return region(box, own[np.argmax(ink[own] * (inks[own] >= 0))], float(np.fmax.reduce(scores[own])))

    def one_by_one(own: np.ndarray) -> list[tuple[Region, int]]:
        ordered = sorted(own.tolist(), key=lambda at: (lines[at], found[at]))
        return [region(found[at], at, float(scores[at])) for at in ordered]

    listed = one_by_one(np.arange(len(spans))) if boxes is None else []
    for number, box in enumerate(boxes or ()):
        own = np.flatnonzero(layout.given[word] == number)
        main = own[(inks[own] >= 0) & (ink[own] >= SCRAP * ink[own].sum())]
        is_shown = (scores[main] > 0).any() or len(set(layout.line[word[main]])) > 1
        if is_shown and len(set(word[main])) > 1 and len(set(inks[main])) > 1:
            listed += one_by_one(own)
        elif len(own):
            listed.append(merged(box, own))
        else:  # smaller boxes, or an equal one, cover it
            overlap = np.minimum(corners[:, 2:], box[2:]) - np.maximum(corners[:, :2], box[:2])
            listed.append(merged(box, overlap.clip(0).prod(1).argmax(keepdims=True)))
    return [each for each, _ in listed], np.array([at for _, at in listed])


def coverage_of(
    layout: Layout, spans: np.ndarray, inks: np.ndarray, boxes: Sequence[Box] | None, zones: Sequence[Zone] | None
) -> Coverage:
    """Only what lies in the boxes and fields counts."""
    detection, is_listed = layout.detection, layout.labels > 0
    marks, examined, places = detection.marks, np.zeros(is_listed.shape, bool), np.flatnonzero(is_listed)
    examined.ravel()[places] = np.repeat(inks >= 0, np.diff(spans)[:, 0]).take(layout.labels.take(places) - 1)
    for areas in filter(None, [boxes or [], [zone.on(detection.rgb.shape) for zone in zones or ()]]):
        marks = marks & ((owner_map(areas, detection) >= 0) | is_listed)
    return coverage(marks, detection.darkness, examined, is_listed, detection.shrink)


def ink_map_of(page: Description, spans: np.ndarray, inks: np.ndarray) -> np.ndarray:
    """``[H, W]``: each stroke pixel's ink, or -1."""
    layout, ink_map = page.layout, np.full(page.layout.detection.rgb.shape[:2], -1, np.int8)
    by_piece = np.repeat(inks.clip(max=127), np.diff(spans)[:, 0]).tolist()
    words = zip(layout.words, layout.boxes_of(layout.words), layout.piece_maps(layout.words), page.masks, strict=True)
    for (first, stop), box, pieces, mask in words:
        target, own, strokes = ink_map[box.slices], by_piece[first:stop], mask.view(np.uint8)
        if strokes.shape == target.shape and min(own) == max(own) >= 0:  # the usual case
            cv2.copyTo(np.full_like(target, own[0]), strokes, target)
            continue
        by_pixel, on_stroke = (
            cv2.resize(each, target.shape[::-1], interpolation=cv2.INTER_NEAREST)
            for each in (np.array([-1, *own], np.int8).take(pieces), strokes)
        )
        cv2.copyTo(by_pixel, np.logical_and(on_stroke, by_pixel >= 0).view(np.uint8), target)
    return ink_map

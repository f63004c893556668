"""The user's boxes. They limit where to look, and vouch for handwriting that the finder does not see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inkml.records import Box
from inkml.writing.background import background_of
from inkml.writing.blobs import extents
from inkml.writing.detection import Detection
from inkml.writing.layout import SIZE, Layout, span_sums
from inkml.writing.lines import mask_stroke_width

MOSTLY = 0.5


def owner_map(boxes: Sequence[Box], detection: Detection) -> np.ndarray:
    """Like the detection's maps: the smallest box that holds each pixel, or -1."""
    owner, corners = np.full(detection.marks.shape, -1, np.int16), np.array(boxes)
    low = np.minimum(corners[:, :2] // detection.shrink, np.array(owner.shape[::-1]) - 1)
    high = np.maximum(corners[:, 2:] // detection.shrink, low + 1)
    for number in np.argsort(-(high - low).prod(1), kind="stable"):
        owner[Box(*low[number], *high[number]).slices] = number
    return owner


def fill_unsearched(layout: Layout, owner: np.ndarray, count: int) -> Layout:
    """Take a whole box for one word where the finder saw nothing, or only part of a word that fills the box."""
    y, x = np.nonzero(owner >= 0)
    box, marks = owner[y, x].astype(int), layout.detection.marks[y, x]
    corners = np.zeros((count, 4), int)
    corners[: box.max() + 1] = np.stack([extents(x, box), extents(y, box)], -1).transpose(1, 0, 2).reshape(-1, 4)
    ink, found = span_sums(layout.moments[:, SIZE], layout.words), layout.corners_of(layout.words)
    words, seen, reach = (
        np.bincount(layout.given, each, count) for each in (None, ink, (found[:, 2:] - found[:, :2]).max(1, initial=0))
    )
    is_tight = (words == 1) & (reach > MOSTLY * (corners[:, 2:] - corners[:, :2]).max(1))
    is_missed = (words == 0) | (is_tight & (seen < MOSTLY * np.bincount(box, marks, count)))
    is_whole = is_missed & (np.bincount(box, minlength=count) > 0)

    is_largest = ink == np.append(0, extents(ink.astype(int), layout.given)[1] - 1)[layout.given + 1]
    kept = replace(layout, is_sure=layout.is_sure | is_largest).only(~is_whole[layout.given][layout.word])
    whole, filled, detection = np.flatnonzero(is_whole), is_whole[box], layout.detection
    kept.labels[y[filled], x[filled]] = len(kept.word) + is_whole.cumsum()[box[filled]]
    across = x if detection.sideways else y
    sums = [np.bincount(box, marks * each, count)[whole] for each in (1, across, across**2, 1, 0, 0, 0)]
    return Layout(
        replace(detection, near_stamp=detection.near_stamp & ~np.append(is_whole, False)[owner]),
        kept.labels,
        layout.stroke_width or detection.shrink * mask_stroke_width(detection.marks & (owner >= 0)),
        np.concatenate([kept.word, len(kept.line) + np.arange(len(whole))]),
        np.concatenate([kept.corners, corners[whole]]),
        np.concatenate([kept.moments, np.stack(sums, 1)]),
        np.concatenate([kept.background, background_of(detection.rgb, corners[whole], detection.shrink)]),
        np.zeros(len(kept.line) + len(whole), int),
        np.concatenate([kept.is_sure, np.ones(len(whole), bool)]),
        np.concatenate([kept.given, whole]),
    )

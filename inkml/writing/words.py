"""A page's marks to words, pieces and lines."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from inkml.records import Box
from inkml.writing.background import background_of
from inkml.writing.blobs import (
    FEWEST_PIXELS,
    dense,
    extents,
    label_blobs,
    letter_height,
    parted,
    rows_and_columns,
    smeared,
)
from inkml.writing.detection import CERTAIN, SURE, Detection
from inkml.writing.given_boxes import fill_unsearched, owner_map
from inkml.writing.layout import MARGIN, Layout
from inkml.writing.lines import assign_lines, lines_of_boxes, mask_stroke_width
from inkml.writing.orientation import skew_of
from inkml.writing.pieces import cut_into_pieces

# In letter heights.
WORD_GAP, LINE_GAP, FLATTEST = 0.5, 0.12, 0.4
LONE_WIDTH, BOX_GAP = 2.0, 1.3  # with the word gap taken into account
BESIDE, CHARACTER = 1.5, (0.6, 2.0)  # a gap; the least height and the greatest size
POSSIBLE, UNDECIDED = 0.1, 0.45  # probabilities
ODDS_BESIDE = 12
CROSSING = 3  # pixels
LIKELY, SURE_IF_LONG, LONG_WORD = 0.7, 0.78, 240  # mean probabilities, and pixels
PRINTED = 0.4  # darkness
FAINTEST, FAINTEST_SHARE = 0.2, 0.35  # fainter words are show-through


def find_words(detection: Detection, boxes: Sequence[Box] | None = None) -> Layout:
    """The words among the marks. Given ``boxes`` limit where to look, and no word crosses from one to another."""
    owner = None if boxes is None else owner_map(boxes, detection)
    layout = _search(detection, owner)
    if boxes is None or owner is None:
        return layout
    layout = fill_unsearched(layout, owner, len(boxes))
    return replace(layout, line=np.array(lines_of_boxes(layout.boxes_of(layout.words))))


def join_strokes(mask: np.ndarray, letter: float, links: np.ndarray | None = None) -> np.ndarray:
    """``[H, W]`` uint8: the strokes smeared until each word is one blob. ``links`` hold words together too."""
    joined = smeared(mask, LINE_GAP * letter, WORD_GAP * letter)
    return parted(joined if links is None else joined | links, mask, letter)


def _search(detection: Detection, owner: np.ndarray | None) -> Layout:
    def upright(image: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(image.T) if detection.sideways else image

    marks, probability, darkness = map(upright, (detection.marks, detection.probability, detection.darkness))
    searched = marks if owner is None else marks & upright(owner >= 0)
    mask = searched & (probability > CERTAIN // 2)
    if np.count_nonzero(mask) < FEWEST_PIXELS:
        return Layout.empty(detection)
    letter = letter_height(mask)
    probability = _by_character(searched, probability, letter)
    mask = searched & (probability > CERTAIN // 2)
    # Where a stroke crosses a rule it counts as print, but it still holds its word together.
    joined = join_strokes(mask, letter, searched & smeared(mask, 2 * CROSSING, 0))
    blobs = cv2.connectedComponents(_with_spaced_characters_joined(joined, letter))[1]
    mask &= blobs > 0
    if not mask.any():
        return Layout.empty(detection)
    y, x = rows_and_columns(places := np.flatnonzero(mask), mask.shape[1])
    given = np.full_like(x, -1) if owner is None else upright(owner)[y, x].astype(int)
    word = dense(blobs.take(places) * (given.max() + 2) + given + 1)

    size, depth, (top, bottom) = np.bincount(word), darkness.take(places), extents(y, word)
    confidence = np.bincount(word, probability.take(places)) / (CERTAIN * size)
    is_deep = depth > max(FAINTEST * CERTAIN, FAINTEST_SHARE * np.quantile(depth, 0.9))
    kept = (size >= FEWEST_PIXELS) & (np.bincount(word, is_deep) > 0.1 * size) & (confidence > LIKELY)
    kept &= bottom - top >= FLATTEST * letter  # a dash is drawn fast, and paler than the writing
    if not kept.any():
        return Layout.empty(detection)
    chosen = np.flatnonzero(kept.take(word))
    places, x, y, given, word = (each.take(chosen) for each in (places, x, y, given, word))
    is_sure = (confidence > np.where(size > LONG_WORD, SURE_IF_LONG, SURE))[word]
    stroke = cv2.connectedComponents(mask.view(np.uint8))[1].take(places).astype(int)
    piece, word = cut_into_pieces(x, stroke, dense(word), letter)

    (left, right), (top, bottom) = extents(x, word), extents(y, word)
    drop = np.rint(skew_of(marks, letter) * (left + right) / 2).astype(int)
    lines = assign_lines([Box(*each) for each in np.stack([left, top - drop, right, bottom - drop], 1).tolist()])
    across, (x, y) = y, (y, x) if detection.sideways else (x, y)
    places = y * detection.marks.shape[1] + x
    # The finder's own, which still tells a printed sign from a digit.
    sureness = detection.probability.take(places) / CERTAIN
    labels = np.zeros(detection.marks.shape, np.int32)
    labels.ravel()[places] = piece + 1
    (left, right), (top, bottom) = extents(x, piece), extents(y, piece)
    corners = np.stack([left, top, right, bottom], 1)
    clutter = _counts_around(detection.marks & (labels == 0) & (detection.darkness > int(PRINTED * CERTAIN)), corners)
    stamped, loops = detection.near_stamp.take(places), _loops_at(labels, places)
    sums = [np.bincount(piece, each) for each in (None, across, across**2, sureness, stamped, loops)]
    return Layout(
        detection,
        labels,
        detection.shrink * mask_stroke_width(mask),
        extents(word, piece)[0],
        corners,
        np.stack([*sums, clutter], 1),
        background_of(detection.rgb, corners, detection.shrink),
        np.array(lines),
        np.bincount(word, is_sure) > 0,
        extents(given + 1, word)[0] - 1,
    )


def _loops_at(labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each pixel's share of the holes less the strokes, which is minus the Euler number."""
    width = labels.shape[1]
    east, south, across = (labels.take(places + step, mode="clip") > 0 for step in (1, width, width + 1))
    return east.astype(int) + south - 1 - (east & south & across)


def _counts_around(mask: np.ndarray, corners: np.ndarray) -> np.ndarray:
    running = cv2.integral(mask.view(np.uint8))
    (x0, y0), (x1, y1) = (corners[:, :2] - MARGIN).clip(0).T, np.minimum(corners[:, 2:] + MARGIN, mask.shape[::-1]).T
    return running[y1, x1] - running[y0, x1] - running[y1, x0] + running[y0, x0]


def _with_spaced_characters_joined(joined: np.ndarray, letter: float) -> np.ndarray:
    """Characters in a row of boxes, as in a date, are one word. Alone, each would be weak and noisy evidence."""
    x, y, width, height, _ = label_blobs(joined)[1].T
    lone = np.flatnonzero((width < LONE_WIDTH * letter) & (height > FLATTEST * letter) & (height < 2 * letter))
    lone, middle = lone[np.argsort(x[lone])], y + height // 2
    following = {}
    for at, own in enumerate(lone):
        later = lone[at + 1 : np.searchsorted(x[lone], x[own] + width[own] + BOX_GAP * letter)]
        if len(level := later[np.abs(middle[later] - middle[own]) < 0.4 * letter]):
            following[own] = level[0]
    followers = set(following.values())
    for own, other in following.items():
        if own in followers or other in following:  # three or more
            start, end = ((int(x[each] + width[each] // 2), int(middle[each])) for each in (own, other))
            cv2.line(joined, start, end, 1, max(1, round(letter / 2)))
    return joined


def _by_character(marks: np.ndarray, probability: np.ndarray, letter: float) -> np.ndarray:
    """A character that is likelier print is so as a whole, such as a currency sign. But a neat digit looks half
    printed by itself, so right beside sure handwriting it gets better odds.
    """
    possible = marks & (probability > int(POSSIBLE * CERTAIN))
    blobs, stats = label_blobs(possible)
    x, y, width, height, area = stats.T
    places = np.flatnonzero(possible)
    mean = np.bincount(blobs.take(places) - 1, probability.take(places)) / (CERTAIN * area)
    tall = height > CHARACTER[0] * letter
    is_character = tall & (np.maximum(width, height) < CHARACTER[1] * letter)
    sure, raised = np.flatnonzero(tall & (mean > SURE)), probability.copy()
    raised.ravel()[places[(is_character & (mean <= UNDECIDED))[blobs.take(places) - 1]]] = 0
    for at in np.flatnonzero(is_character & (mean > UNDECIDED) & (mean <= SURE)):
        level = np.minimum(y[sure] + height[sure], y[at] + height[at]) - np.maximum(y[sure], y[at])
        gap = np.maximum(x[sure] - x[at] - width[at], x[at] - x[sure] - width[sure])
        if ((level > 0.6 * height[at]) & (gap < BESIDE * letter)).any():
            box = Box(x[at], y[at], x[at] + width[at], y[at] + height[at]).slices
            odds = ODDS_BESIDE * mean[at] / (1 - mean[at])
            raised[box][blobs[box] == at + 1] = round(CERTAIN * odds / (1 + odds))
    return raised

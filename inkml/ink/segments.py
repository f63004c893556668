"""A mask of handwriting to words, lines, and the letter-sized pieces between which ink may change."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from inkml.ink.lines import assign_lines
from inkml.records import Box

# In letter heights.
WORD_GAP, LINE_GAP, PIECE_WIDTH = 0.6, 0.12, 0.9
FLATTEST, SKEW_STRIP = 0.4, 12
LONE_WIDTH, BOX_GAP = 2.0, 1.3  # with the word gap taken into account
CROSSING = 3  # pixels
FEWEST_PIXELS = 24
MOST_PIECES = 10
LIKELY, SURE, SURE_IF_LONG, LONG_WORD = 0.7, 0.86, 0.78, 240  # mean probabilities, and pixels
FAINTEST, FAINTEST_SHARE = 0.2, 0.35  # fainter words are show-through
MOST_SKEW = 15


@dataclass(frozen=True)
class Segment:
    """One word. ``pieces`` covers ``box``: 0 off its strokes, and 1, 2, ... in reading order."""

    box: Box
    line: int
    pieces: np.ndarray
    sure: bool  # that it is handwriting

    def transposed(self) -> "Segment":
        return replace(self, box=self.box.transposed(), pieces=self.pieces.T)


def _label(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels from 1, and a row of x, y, width, height and area for each."""
    count, labels = cv2.connectedComponents(mask.astype(np.uint8), connectivity=8)
    # OpenCV's own statistics visit the paper too, which takes ten times as long.
    places = np.flatnonzero(mask.astype(bool))
    own, (y, x) = labels.ravel()[places].astype(int) - 1, np.divmod(places, mask.shape[1])
    low, high = np.full((2, count - 1), mask.size), np.zeros((2, count - 1), int)
    for axis, values in enumerate((x, y)):
        np.minimum.at(low[axis], own, values)
        np.maximum.at(high[axis], own, values + 1)
    return labels, np.vstack([low, high - low, np.bincount(own)]).T


def _joined(mask: np.ndarray, rows: float, columns: float) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((round(rows) + 1, round(columns) + 1), np.uint8))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def lies_on_its_side(mask: np.ndarray) -> bool:
    """Letters follow each other closely along a line, and hardly at all across it."""
    if mask.sum() < FEWEST_PIXELS:
        return False
    stats = _label(mask)[1]
    reach = 0.7 * _weighted_median(stats[:, 2:4].min(1), stats[:, 4])
    along, across = (_label(_joined(mask, *size))[1] for size in ((0, reach), (reach, 0)))
    return 1.3 * len(across) + 1 < len(along)


def skew_of(marks: np.ndarray, letter: float) -> float:
    """The slope at which print and writing fall most sharply into lines.

    It is judged in strips a few words wide: over a whole page, a few words can line up at any slope.
    """
    places = np.flatnonzero(marks)
    y, x = np.divmod(places[:: 1 + len(places) // 8000], marks.shape[1])
    rows = y + marks.shape[1] + x // round(SKEW_STRIP * letter) * 2 * sum(marks.shape)
    slopes = np.tan(np.radians(np.arange(-MOST_SKEW, MOST_SKEW + 0.1, 0.5)))
    sharpness = np.array([np.square(np.bincount(((rows - s * x) / 3).astype(int))).sum() for s in slopes])
    return float(slopes[sharpness.argmax()]) if sharpness.max() > 1.1 * sharpness[len(slopes) // 2] else 0.0


def _coarser(piece: np.ndarray, x: np.ndarray) -> np.ndarray:
    """New numbers for the pieces of pixels at ``x``. Additions stand at the ends or beyond a gap: those cuts stay."""
    starts, ends = np.full(piece.max(), x.max()), np.zeros(piece.max(), int)
    np.minimum.at(starts, piece - 1, x)
    np.maximum.at(ends, piece - 1, x)
    gaps = (starts[1:] - ends[:-1]).astype(float)
    gaps[[0, 1, -2, -1]] = np.inf
    kept = np.isin(np.arange(len(gaps)), np.argsort(-gaps, kind="stable")[: MOST_PIECES - 1])
    return np.concatenate([[0, 1], 1 + kept.cumsum()])


def _pieces(strokes: np.ndarray, letter: float) -> np.ndarray:
    labels, stats = _label(strokes)
    y, x = np.nonzero(labels)
    stroke = labels[y, x] - 1
    spans = np.maximum(1, stats[:, 2] // (PIECE_WIDTH * letter)).astype(int)
    span = (x - stats[stroke, 0]) * spans[stroke] // stats[stroke, 2]
    atom = np.unique(stroke * spans.max() + span, return_inverse=True)[1]
    sizes = np.bincount(atom)
    piece_of, number, held, left = np.zeros(len(sizes), int), 1, 0, len(x)
    for at in np.argsort(np.bincount(atom, x) / sizes):
        if min(held, left) >= max(FEWEST_PIXELS, 1.3 * letter):
            number, held = number + 1, 0
        piece_of[at], held, left = number, held + sizes[at], left - sizes[at]
    if number > MOST_PIECES:
        piece_of = _coarser(piece_of[atom], x)[piece_of]
    pieces = np.zeros(strokes.shape, np.uint8)
    pieces[y, x] = piece_of[atom]
    return pieces


def _parted(joined: np.ndarray, mask: np.ndarray, letter: float) -> np.ndarray:
    """Cut through the tails and stems that tie words of neighbouring lines together."""
    blobs, stats = _label(joined)
    reach = max(2, round(letter / 4))
    for number in np.flatnonzero(stats[:, 3] > 2.2 * letter):
        x, y, width, height, _ = stats[number].tolist()
        area = Box(x, y, x + width, y + height).slices
        own = blobs[area] == number + 1
        ink = np.convolve((mask[area] & own).sum(1), np.ones(reach) / reach, "same")
        lowest = cv2.erode(ink[:, None], np.ones((2 * round(letter) + 1, 1)))[:, 0]
        banks = np.minimum(np.maximum.accumulate(ink), np.maximum.accumulate(ink[::-1])[::-1])
        rows = (ink == lowest) & (ink < 0.4 * banks) & (banks > 0.3 * ink.max())
        rows[1:] &= ~rows[:-1].copy()
        joined[area][rows] &= ~own[rows]
    return joined


def _with_spaced_characters_joined(joined: np.ndarray, letter: float) -> np.ndarray:
    """Characters in a row of boxes, as in a date, are one word. Alone, each would be weak and noisy evidence."""
    x, y, width, height, _ = _label(joined)[1].T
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


def segment(marks: torch.Tensor, probability: torch.Tensor, darkness: torch.Tensor, sideways: bool) -> list[Segment]:
    """The words among ``[H, W]`` marks, given each pixel's probability of being handwriting."""
    maps = (marks, marks & (probability > 0.5), probability, darkness)
    every, mask, sure, depth = arrays = [each.cpu().numpy() for each in maps]
    if mask.sum() < FEWEST_PIXELS:
        return []
    if sideways:
        every, mask, sure, depth = (np.ascontiguousarray(each.T) for each in arrays)
    stats = _label(mask)[1]
    letter = _weighted_median(stats[:, 3], stats[:, 4])
    # Where a stroke crosses a rule it counts as print, but it still holds its word together.
    linked = every & _joined(mask, 2 * CROSSING, 0)
    joined = _parted(_joined(mask, LINE_GAP * letter, WORD_GAP * letter) | linked, mask, letter)
    blobs, stats = _label(_with_spaced_characters_joined(joined, letter))
    faintest = max(FAINTEST, FAINTEST_SHARE * np.quantile(depth[mask], 0.9))

    found = []
    for number, (x, y, width, height, _) in enumerate(stats.tolist(), 1):
        area = Box(x, y, x + width, y + height).slices
        own = mask[area] & (blobs[area] == number)
        if own.sum() < FEWEST_PIXELS or np.quantile(depth[area][own], 0.9) <= faintest:
            continue
        left, top, width, height = cv2.boundingRect(own.astype(np.uint8))
        chance = sure[area][own].mean()
        if chance > LIKELY and height >= FLATTEST * letter:  # a dash is drawn fast, and paler than the writing
            box = Box(x + left, y + top, x + left + width, y + top + height)
            pieces = _pieces(own[top : top + height, left : left + width], letter)
            found.append(Segment(box, 0, pieces, chance > (SURE_IF_LONG if own.sum() > LONG_WORD else SURE)))
    lines = _lines([each.box for each in found], skew_of(every, letter))
    found = [replace(each, line=line) for each, line in zip(found, lines, strict=True)]
    return [each.transposed() for each in found] if sideways else found


def _lines(boxes: list[Box], slope: float) -> list[int]:
    shifts = (round(slope * (box.x0 + box.x1) / 2) for box in boxes)
    return assign_lines([box._replace(y0=box.y0 - dy, y1=box.y1 - dy) for box, dy in zip(boxes, shifts, strict=True)])

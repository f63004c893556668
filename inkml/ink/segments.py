"""A mask of handwriting to words, lines, and the letter-sized pieces between which ink may change."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from inkml.ink.lines import assign_lines
from inkml.records import Box

# In letter heights.
WORD_GAP, LINE_GAP, PIECE_WIDTH = 0.6, 0.12, 0.9
FLATTEST = 0.4
FEWEST_PIXELS = 24
MOST_PIECES = 8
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
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    return labels, stats[1:]


def _joined(mask: np.ndarray, rows: float, columns: float) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((round(rows) + 1, round(columns) + 1), np.uint8))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def lies_on_its_side(mask: np.ndarray) -> bool:
    """Letters follow each other closely along a line, and hardly at all across it."""
    stats = _label(mask)[1]
    reach = 0.7 * _weighted_median(stats[:, 2:4].min(1), stats[:, 4])
    along, across = (_label(_joined(mask, *size))[1] for size in ((0, reach), (reach, 0)))
    return 1.3 * len(across) + 1 < len(along)


def skew_of(mask: np.ndarray) -> float:
    """The slope at which the writing falls most sharply into lines."""
    y, x = (each[:: 1 + mask.sum() // 20_000] for each in np.nonzero(mask))
    slopes = np.tan(np.radians(np.arange(-MOST_SKEW, MOST_SKEW + 0.1, 0.5)))
    sharpness = np.array([np.square(np.bincount(((y - s * x + x.max()) / 3).astype(int))).sum() for s in slopes])
    # A few words can line up at any slope, so level writing gets the benefit of the doubt.
    return float(slopes[sharpness.argmax()]) if sharpness.max() > 1.1 * sharpness[len(slopes) // 2] else 0.0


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
    if number > MOST_PIECES:  # additions stand at the ends, so only the middle is made coarser
        steps = np.interp(np.arange(number + 1), [0, 3, number - 2, number], [0, 3, MOST_PIECES - 2, MOST_PIECES])
        piece_of = np.rint(steps).astype(int)[piece_of]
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


def segment(marks: torch.Tensor, probability: torch.Tensor, darkness: torch.Tensor) -> list[Segment]:
    """The words among ``[H, W]`` marks, given each pixel's probability of being handwriting."""
    mask, sure, depth = (each.cpu().numpy() for each in (marks & (probability > 0.5), probability, darkness))
    if mask.sum() < FEWEST_PIXELS:
        return []
    if sideways := lies_on_its_side(mask):
        mask, sure, depth = (np.ascontiguousarray(each.T) for each in (mask, sure, depth))
    stats = _label(mask)[1]
    letter = _weighted_median(stats[:, 3], stats[:, 4])
    blobs, stats = _label(_parted(_joined(mask, LINE_GAP * letter, WORD_GAP * letter), mask, letter))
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
    lines = _lines([each.box for each in found], skew_of(mask))
    found = [replace(each, line=line) for each, line in zip(found, lines, strict=True)]
    return [each.transposed() for each in found] if sideways else found


def _lines(boxes: list[Box], slope: float) -> list[int]:
    shifts = (round(slope * (box.x0 + box.x1) / 2) for box in boxes)
    return assign_lines([box._replace(y0=box.y0 - dy, y1=box.y1 - dy) for box, dy in zip(boxes, shifts, strict=True)])

"""A mask of handwriting to words and lines."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from inkml.records import Box
from inkml.writing.blobs import FEWEST_PIXELS, label_blobs, letter_height, parted, smeared
from inkml.writing.lines import assign_lines
from inkml.writing.orientation import skew_of
from inkml.writing.pieces import cut_into_pieces

# In letter heights.
WORD_GAP, LINE_GAP, FLATTEST = 0.6, 0.12, 0.4
LONE_WIDTH, BOX_GAP = 2.0, 1.3  # with the word gap taken into account
BESIDE, CHARACTER = 1.5, (0.6, 2.0)  # a gap; the least height and the greatest size
POSSIBLE, ODDS_BESIDE = 0.1, 12
CROSSING = 3  # pixels
LIKELY, SURE, SURE_IF_LONG, LONG_WORD = 0.7, 0.86, 0.78, 240  # mean probabilities, and pixels
FAINTEST, FAINTEST_SHARE = 0.2, 0.35  # fainter words are show-through


@dataclass(frozen=True)
class Segment:
    """One word. ``pieces`` covers ``box``: 0 off its strokes, and 1, 2, ... in reading order."""

    box: Box
    line: int
    pieces: np.ndarray
    sure: bool  # that it is handwriting

    def transposed(self) -> "Segment":
        return replace(self, box=self.box.transposed(), pieces=self.pieces.T)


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


def _vouched_for(marks: np.ndarray, probability: np.ndarray, letter: float) -> np.ndarray:
    """A neat digit looks printed by itself, so a character right beside sure handwriting gets better odds."""
    possible = marks & (probability > POSSIBLE)
    blobs, stats = label_blobs(possible)
    x, y, width, height, area = stats.T
    mean = np.bincount(blobs[possible] - 1, probability[possible]) / area
    tall = height > CHARACTER[0] * letter
    sure, raised = np.flatnonzero(tall & (mean > SURE)), probability.copy()
    for at in np.flatnonzero(tall & (mean <= SURE) & (np.maximum(width, height) < CHARACTER[1] * letter)):
        level = np.minimum(y[sure] + height[sure], y[at] + height[at]) - np.maximum(y[sure], y[at])
        gap = np.maximum(x[sure] - x[at] - width[at], x[at] - x[sure] - width[sure])
        if ((level > 0.6 * height[at]) & (gap < BESIDE * letter)).any():
            box = Box(x[at], y[at], x[at] + width[at], y[at] + height[at]).slices
            odds = ODDS_BESIDE * mean[at] / (1 - mean[at])
            raised[box][blobs[box] == at + 1] = odds / (1 + odds)
    return raised


def segment(marks: torch.Tensor, probability: torch.Tensor, darkness: torch.Tensor, sideways: bool) -> list[Segment]:
    """The words among ``[H, W]`` marks, given each pixel's probability of being handwriting."""
    maps = (marks, marks & (probability > 0.5), probability, darkness)
    every, mask, sure, depth = arrays = [each.cpu().numpy() for each in maps]
    if mask.sum() < FEWEST_PIXELS:
        return []
    if sideways:
        every, mask, sure, depth = (np.ascontiguousarray(each.T) for each in arrays)
    letter = letter_height(mask)
    sure = _vouched_for(every, sure, letter)
    mask = every & (sure > 0.5)
    # Where a stroke crosses a rule it counts as print, but it still holds its word together.
    linked = every & smeared(mask, 2 * CROSSING, 0)
    joined = parted(smeared(mask, LINE_GAP * letter, WORD_GAP * letter) | linked, mask, letter)
    blobs, stats = label_blobs(_with_spaced_characters_joined(joined, letter))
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
            pieces = cut_into_pieces(own[top : top + height, left : left + width], letter)
            found.append(Segment(box, 0, pieces, chance > (SURE_IF_LONG if own.sum() > LONG_WORD else SURE)))
    lines = _lines([each.box for each in found], skew_of(every, letter))
    found = [replace(each, line=line) for each, line in zip(found, lines, strict=True)]
    return [each.transposed() for each in found] if sideways else found


def _lines(boxes: list[Box], slope: float) -> list[int]:
    shifts = (round(slope * (box.x0 + box.x1) / 2) for box in boxes)
    return assign_lines([box._replace(y0=box.y0 - dy, y1=box.y1 - dy) for box, dy in zip(boxes, shifts, strict=True)])

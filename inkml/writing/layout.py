"""Where a page's handwriting is: one label map of pieces, each with its word and its line."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch

from inkml.features.word import Word
from inkml.records import Box
from inkml.writing.detection import Detection

MARGIN = 3  # of paper around a word, in the label map's pixels
RIM = np.ones((3, 3), np.uint8)
# Columns of `Layout.moments`: a piece's pixels; the sums over them of the place across the line, its square and the
# probability of handwriting; those near a stamp; the loops that its strokes close; and the print around it.
SIZE, ACROSS, ACROSS_SQUARED, PROBABILITY, STAMPED, LOOPS, CLUTTER = MOMENTS = range(7)


@dataclass(frozen=True)
class Layout:
    """A word's pieces are numbered in a row, in reading order. A *span* ``[first, stop)`` is a run of one word's."""

    detection: Detection
    labels: np.ndarray  # [h, w] like the detection's maps: 0 off the writing, else the piece's number plus 1
    stroke_width: float  # in the page's pixels
    # For each piece:
    word: np.ndarray
    corners: np.ndarray  # [pieces, 4], in the label map
    moments: np.ndarray  # [pieces, MOMENTS]
    background: np.ndarray  # [pieces, 3, 3]: see `background_of`
    # For each word:
    line: np.ndarray
    is_sure: np.ndarray  # that it is handwriting
    given: np.ndarray  # which of the user's boxes holds it, or -1
    field: np.ndarray | None = None  # with fields, which it lies in

    @classmethod
    def empty(cls, detection: Detection) -> Layout:
        none, labels = np.zeros(0, int), np.zeros(detection.marks.shape, np.int32)
        pieces = np.zeros((0, 4), int), np.zeros((0, len(MOMENTS))), np.zeros((0, 3, 3))
        return cls(detection, labels, 0, none, *pieces, none, none > 0, none)

    @cached_property
    def words(self) -> np.ndarray:
        """``[words, 2]``: each word as a span."""
        bounds = np.searchsorted(self.word, np.arange(len(self.line) + 1))
        return np.stack([bounds[:-1], bounds[1:]], 1)

    def only(self, kept: np.ndarray) -> Layout:
        """Without the pieces that the mask ``kept`` leaves out, nor the words that are left with none."""
        words, word = np.unique(self.word[kept], return_inverse=True)
        labels = np.append(0, kept.cumsum() * kept).astype(np.int32)[self.labels]
        by_word = {name: getattr(self, name)[words] for name in ("line", "is_sure", "given")}
        by_word["field"] = None if self.field is None else self.field[words]
        by_piece = {name: getattr(self, name)[kept] for name in ("corners", "moments", "background")}
        return replace(self, labels=labels, word=word, **by_piece, **by_word)

    def extents_of(self, spans: np.ndarray) -> np.ndarray:
        """``[spans, 4]`` tight boxes, in the label map."""
        low, high = span_extremes(self.corners, spans)
        return np.hstack([low[:, :2], high[:, 2:]])

    def corners_of(self, spans: np.ndarray) -> np.ndarray:
        """The same with their margin."""
        return (self.extents_of(spans) + MARGIN * np.array([-1, -1, 1, 1])).clip(0, 2 * self.labels.shape[::-1])

    def boxes_of(self, spans: np.ndarray) -> list[Box]:
        """In the page's pixels."""
        return [Box(*each) for each in (self.detection.shrink * self.corners_of(spans)).tolist()]

    @cached_property
    def _piece_maps(self) -> dict[tuple[int, int], np.ndarray]:
        return {}

    def piece_maps(self, spans: np.ndarray) -> list[np.ndarray]:
        """Each span's part of the label map, with its pieces numbered from 1, given a rim, and kept off stamps."""
        known = self._piece_maps
        for (first, stop), corners in zip(spans.tolist(), self.corners_of(spans).tolist(), strict=True):
            if (first, stop) not in known:
                labels = self.labels[area := Box(*corners).slices]
                pieces = (labels - first).astype(np.uint8) & cv2.inRange(labels, first + 1, stop)
                known[first, stop] = cv2.copyTo(pieces, pieces, cv2.dilate(pieces, RIM))
                known[first, stop] *= ~self.detection.near_stamp[area]
        return [known[first, stop] for first, stop in spans.tolist()]

    def crop(self, spans: np.ndarray, device: torch.device | str = "cpu") -> list[Word]:
        """Each span cut from the page, with its `piece_maps`."""
        crops = [self.detection.rgb[box.slices] for box in self.boxes_of(spans)]
        return [
            Word(pixels, device, cv2.resize(pieces, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST))
            for pixels, pieces in zip(crops, self.piece_maps(spans), strict=True)
        ]


def span_extremes(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """``[2, spans, ...]``: the least and the greatest over each span's pieces.

    >>> span_extremes(np.array([4.0, 1.0, 2.0]), np.array([[0, 2], [1, 3]])).tolist()
    [[1.0, 1.0], [4.0, 2.0]]
    """
    own = values[np.minimum(spans[:, :1] + np.arange(np.diff(spans).max(initial=1)), spans[:, 1:] - 1)]
    return np.stack([own.min(1), own.max(1)])


def span_sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """From one row a piece to one row a span.

    >>> span_sums(np.array([1.0, 2.0, 4.0]), np.array([[0, 2], [1, 3]])).tolist()
    [3.0, 6.0]
    """
    running = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(0)])
    return running[spans[:, 1]] - running[spans[:, 0]]

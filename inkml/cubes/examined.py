"""How much of a cube's handwriting was given an ink."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inkml.records import Box
from inkml.writing.blobs import boxes_of
from inkml.writing.coverage import Coverage, coverage

MUCH_OF_A_WORD = 0.2


class FinderView(NamedTuple):
    """A raw cube as the finder saw it: ``[h, w]`` maps of the page shrunk by ``shrink``."""

    marks: np.ndarray
    darkness: np.ndarray  # in bytes
    shrink: int

    def any_of(self, mask: np.ndarray) -> np.ndarray:
        (height, width), side = self.marks.shape, self.shrink
        return np.asarray(mask[: height * side, : width * side].reshape(height, side, width, side).any((1, 3)))


def painted(boxes: Sequence[Box], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for box in boxes:
        mask[box.slices] = True
    return mask


def readable(words: np.ndarray, unread: np.ndarray) -> Coverage:
    """The share of the words' pixels that is not saturated or missing, and boxes around the rest where it is much."""
    y, x = unread.nonzero()
    if not len(x):
        return Coverage(1.0, [])
    word, sizes = words[y, x].astype(int), np.bincount(words[words >= 0])
    lost = np.bincount(word)
    boxes = [
        box for box, much in zip(boxes_of(x, y, word), lost > MUCH_OF_A_WORD * sizes[: len(lost)], strict=True) if much
    ]
    return Coverage(1 - len(x) / sizes.sum(), boxes)


def found(view: FinderView | None, kept: np.ndarray, ignored: np.ndarray) -> Coverage:
    """The share of the likely handwriting that was ``kept``, by a second opinion on the finder. Both are ``[H, W]``."""
    if view is None:
        return Coverage(1.0, [])
    kept = view.any_of(kept)
    return coverage(view.marks & (kept | ~view.any_of(ignored)), view.darkness, kept, kept, view.shrink)

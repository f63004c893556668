"""Connected strokes of a page's mask."""

import cv2
import numpy as np

from inkml.records import Box

RULE = 31  # pixels; a straight run this long is printed
FEWEST_PIXELS = 24  # of a mark that is worth a look


def dense(labels: np.ndarray) -> np.ndarray:
    """Labels renumbered from 0 with none unused, in the same order."""
    if labels.max() > 16 * len(labels):
        return np.unique(labels, return_inverse=True)[1]
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def extents(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each label from 0, the least of its values and one past the greatest."""
    low, high = np.full(labels.max(initial=-1) + 1, values.max(initial=0)), np.zeros(labels.max(initial=-1) + 1, int)
    np.minimum.at(low, labels, values)
    np.maximum.at(high, labels, values + 1)
    return low, high


def boxes_of(x: np.ndarray, y: np.ndarray, labels: np.ndarray) -> list[Box]:
    """The bounding box of each label from 0."""
    (left, right), (top, bottom) = extents(x, labels), extents(y, labels)
    return [Box(*each) for each in np.stack([left, top, right, bottom], 1).tolist()]


def label_blobs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels from 1, and a row of x, y, width, height and area for each."""
    mask = np.ascontiguousarray(mask, bool)
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[1]
    # OpenCV's own statistics visit the paper too, which takes ten times as long.
    y, x, lengths = _runs(mask)
    own = labels.ravel()[y * mask.shape[1] + x].astype(int) - 1
    left, right, (top, bottom) = extents(x, own)[0], extents(x + lengths - 1, own)[1], extents(y, own)
    return labels, np.stack([left, top, right - left, bottom - top, np.bincount(own, lengths).astype(int)], 1)


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, first column and length of each run along the rows."""
    padded = np.zeros((len(mask), mask.shape[1] + 2), bool)
    padded[:, 1:-1] = mask
    starts, stops = np.flatnonzero(padded.ravel()[1:] != padded.ravel()[:-1]).reshape(-1, 2).T
    return *rows_and_columns(starts, padded.shape[1]), stops - starts


def rows_and_columns(places: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Of places in a flattened map. `np.divmod` takes several times as long."""
    rows = places // width
    return rows, places - rows * width


def smeared(mask: np.ndarray, rows: float, columns: float) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((round(rows) + 1, round(columns) + 1), np.uint8))


def without_rules(mask: np.ndarray) -> np.ndarray:
    """A uint8 mask without its long runs along rows or columns."""
    rules = [
        cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones(size, np.uint8), borderValue=0)
        for size in ((1, RULE), (RULE, 1))
    ]
    return cv2.subtract(mask, cv2.dilate(cv2.bitwise_or(*rules), np.ones((3, 3), np.uint8)))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    running = weights[order].cumsum()
    return float(values[order[running.searchsorted(running[-1] / 2)]])


def letter_height(mask: np.ndarray) -> float:
    stats = label_blobs(mask)[1]
    return weighted_median(stats[:, 3], stats[:, 4])


def parted(joined: np.ndarray, mask: np.ndarray, letter: float) -> np.ndarray:
    """Cut through the tails and stems that tie words of neighbouring lines together."""
    blobs, stats = label_blobs(joined)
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

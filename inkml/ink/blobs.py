"""Connected strokes of a page's mask."""

import cv2
import numpy as np

FEWEST_PIXELS = 24  # of a mark that is worth a look


def label_blobs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


def smeared(mask: np.ndarray, rows: float, columns: float) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((round(rows) + 1, round(columns) + 1), np.uint8))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

"""Which way a page's lines run."""

import cv2
import numpy as np

from inkml.writing.blobs import FEWEST_PIXELS, label_blobs, smeared, weighted_median

MOST_SKEW = 15  # degrees
JOINED_UP = 1.8  # width over height; a letter on its side has less
STREAK = 10  # gaps between letters
CLEARLY = 1.3
SKEW_STRIP = 12  # letter heights


def lies_on_its_side(mask: np.ndarray) -> bool:
    """Ink gathers in streaks along the lines. Where that is unclear, letters still follow closely along a line."""
    if np.count_nonzero(mask) < FEWEST_PIXELS:
        return False
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    mask = mask[y : y + height, x : x + width]
    stats = label_blobs(mask)[1]
    if weighted_median(stats[:, 2] / stats[:, 3], stats[:, 4]) > JOINED_UP:  # whole words, even if one to a line
        return False
    reach = 0.7 * weighted_median(stats[:, 2:4].min(1), stats[:, 4])
    ink, length = mask * np.uint8(255), round(STREAK * reach)
    streaks = (cv2.blur(ink, size, borderType=cv2.BORDER_CONSTANT) for size in ((length, 1), (1, length)))
    in_rows, in_columns = (cv2.mean(each, ink)[0] for each in streaks)
    if not in_rows < in_columns < CLEARLY * in_rows:
        return in_columns > in_rows
    along, across = (cv2.connectedComponents(smeared(mask, *size))[0] - 1 for size in ((0, reach), (reach, 0)))
    return CLEARLY * across + 1 < along


def skew_of(marks: np.ndarray, letter: float) -> float:
    """The slope at which print and writing fall most sharply into lines.

    It is judged in strips a few words wide: over a whole page, a few words can line up at any slope.
    """
    places = np.flatnonzero(marks)
    y, x = np.divmod(places[:: 1 + len(places) // 8000], marks.shape[1])
    rows = y + marks.shape[1] + x // round(SKEW_STRIP * letter) * 2 * sum(marks.shape)
    slopes = np.tan(np.radians(np.arange(-MOST_SKEW, MOST_SKEW + 0.1, 0.5)))
    rows, x = rows.astype(float), x.astype(float)
    sharpness = np.array([(n := np.bincount(((rows - s * x) / 3).astype(int))) @ n for s in slopes])
    return float(slopes[sharpness.argmax()]) if sharpness.max() > 1.1 * sharpness[len(slopes) // 2] else 0.0

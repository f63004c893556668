"""What lies behind each piece of writing: the paper, or a highlighter, a tinted box or a shadow on it."""

import numpy as np

GRID = 6  # points along each side of a piece's box
MARGIN = 2  # pixels of the label map


def background_of(rgb: np.ndarray, corners: np.ndarray, shrink: int) -> np.ndarray:
    """``[pieces, 3]``: the log colour of the brightest third of each box. Ink is darker than a highlighter in its
    brightest channel.
    """
    low, high = shrink * (corners[:, :2, None] - MARGIN), shrink * (corners[:, 2:, None] + MARGIN)
    x, y = (low + (high - low) * np.arange(0.5, GRID) / GRID).astype(int).swapaxes(0, 1)
    points = rgb[y.clip(0, len(rgb) - 1)[..., None], x.clip(0, rgb.shape[1] - 1)[:, None]].reshape(-1, GRID**2, 3)
    brighter = points.max(2).argsort(1, kind="stable")[:, -(GRID**2) // 3 :, None]
    return np.log(np.take_along_axis(points, brighter, 1).mean(1).clip(1))

"""What lies behind each piece of writing: the paper, or a highlighter, a tinted box or a shadow on it."""

import numpy as np

GRID = 7  # points along each side of a piece's box
MARGIN, BESIDE = 5, 2  # pixels of the label map: around the box, and from a point to where else its paper may show
BARE = 0.88  # of the paper's brightest channel


def tint_of(log_colours: np.ndarray, axis: int) -> np.ndarray:
    """The log ratios of the channels, which lie along ``axis``."""
    return log_colours - np.roll(log_colours, 1, axis)


def background_of(rgb: np.ndarray, corners: np.ndarray, shrink: int) -> np.ndarray:
    """``[pieces, 3, 3]``: the median log colour of the paper in each box, and its least and its greatest tint.

    Ink is darker than a highlighter in its brightest channel.
    """
    low, high = shrink * (corners[:, :2, None] - MARGIN), shrink * (corners[:, 2:, None] + MARGIN)
    x, y = (low + (high - low) * np.arange(0.5, GRID) / GRID).astype(int).swapaxes(0, 1)
    across, down = shrink * BESIDE * np.array([(-1, 1, 0), (-1, -1, 1)])[..., None, None]
    x, y = x + across, y + down
    places = y.clip(0, len(rgb) - 1)[..., None] * rgb.shape[1] + x.clip(0, rgb.shape[1] - 1)[:, :, None]
    # With the channels first, since NumPy is slow along short axes.
    near = rgb.reshape(-1, 3).take(places.reshape(3, -1, GRID**2), 0).transpose(0, 3, 1, 2).astype(np.float32, "C")
    first, second, third = near.sum(1)
    points = np.where(third > np.maximum(first, second), near[2], np.where(second > first, near[1], near[0]))
    light, colours = points.max(0), np.log(points.clip(1))
    is_bare = light >= BARE * np.sort(light, 1)[:, -(GRID**2) // 4, None]
    count = is_bare.sum(1)[:, None]

    def ranked(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.sort(np.where(is_bare, values, np.inf)), ranks[None], 2)

    tints = ranked(tint_of(colours, 0), np.hstack([np.full_like(count, 2), count - 3]))
    return np.concatenate([ranked(colours, count // 2), tints], 2).transpose(1, 2, 0).astype(float, "C")

"""Is a folder of pictures one cube, or many scans?"""

from pathlib import Path

import numpy as np

from inkml.io import images

FEWEST_BANDS = 4
SHARED_EDGES = 0.97


def are_bands(pictures: list[Path], asked_for: bool) -> bool:
    """Bands are grey. Unless a cube was asked for, they also have one size, and the same marks in the same places."""
    middle = len(pictures) // 2
    if len(pictures) < (2 if asked_for else FEWEST_BANDS):
        return False
    sizes = {images.band_size(picture) for picture in pictures[middle - 1 : middle + 1]}
    if None in sizes or (len(sizes) > 1 and not asked_for):
        return False
    try:
        pair = [images.read_bands([picture]).pixels for picture in pictures[middle - 1 : middle + 1]]
    except (OSError, ValueError, RuntimeError, SyntaxError):
        return False
    return asked_for or (_show_one_scene(pair) and all(images.band_size(picture) in sizes for picture in pictures))


def _show_one_scene(pair: list[np.ndarray]) -> bool:
    import cv2

    if pair[0].shape != pair[1].shape or pair[0].shape[1] < 3 or np.array_equal(pair[0], pair[1]):
        return False
    smooth = cv2.GaussianBlur(np.dstack(pair).astype(np.float32), (0, 0), 1.5)
    edges = (smooth[:, 2:] - smooth[:, :-2]).reshape(-1, 2)
    # Two copies of one form share their print, but not their writing.
    strong = edges[(np.abs(edges) > np.quantile(np.abs(edges), 0.98, 0)).any(1)] / edges.std(0).clip(1e-9)
    shared = (strong.prod(1) > 0) & (np.abs(strong).min(1) > 0.25 * np.abs(strong).max(1))
    return bool(len(strong) and shared.mean() > SHARED_EDGES)

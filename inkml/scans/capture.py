"""Whether a scan is good enough to show a difference between inks, judged from the handwriting's own pixels.

File headers play no part, so every container, and an array, gets the same answer. docs/scanning.md has the limits.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from safetensors.numpy import load_file
from scipy.special import softmax

from inkml.models.weights import shipped_path
from inkml.records import Box, CannotJudge
from inkml.scans.artefacts import Tiles, colour_variety, fringes, own_colour, sample_tiles, signs_of_loss

MIN_STROKE_WIDTH = 1.75
MIN_INK_PIXELS = 60
FORMAT = "1"  # of the weights, which scripts/fit_capture.py makes
SURE = 0.7  # that a capture is spoilt
FAINT_NOISE = 4e-4  # as from JPEG quality 95
MOST_NOISE = 5e-3  # the estimate runs away for bright inks, whose differences are large anyway
GREY = (
    "the handwriting is grey, tinted grey or bitonal; scan the original in 24-bit colour, "
    "or, if it is a band of a cube, give its file or folder with kind=cube"
)
FAULTS = (
    "compression has removed too much colour; save the scan at JPEG quality 85 or more, or without loss",
    "the scan was enlarged from one that is too coarse; scan the original at 300 dpi",
    "the strokes are filled with flat colour, as in a copier's compact PDF; scan the original without that mode",
)


def check_capture(rgb: np.ndarray, boxes: Sequence[Box] | None = None) -> float:
    """The colour noise that compression or resampling has added to the handwriting, and 0 for a good capture.

    It is a standard deviation, from word to word, of each chromaticity of summed absorption (one channel's share of
    the light that the ink takes from its paper). A word of ``n`` ink pixels has ``sqrt(1 + 600 / n)`` times as much.
    JPEG quality 75 gives about 0.0015 for blue ink.

    Args:
        rgb: ``[H, W, 3]`` on a 0-255 scale.
        boxes: around its words. Without them, it is a crop and all its marks are handwriting.

    Raises:
        CannotJudge: an ordinary difference between pens could not show.
    """
    if (tiles := sample_tiles(rgb, boxes)) is None:
        return 0.0  # blank, which the search for ink reports
    if not _has_colour(tiles):
        raise CannotJudge("unsuitable_image", GREY)
    chances, noise = assess(signs_of_loss(tiles))
    if chances.sum() > SURE:
        raise CannotJudge("unsuitable_image", FAULTS[chances.argmax()])
    return float(np.sqrt(max(min(noise, MOST_NOISE) ** 2 - FAINT_NOISE**2, 0)))


def check_resolution(stroke_width: float) -> None:
    if stroke_width < MIN_STROKE_WIDTH:
        raise CannotJudge(
            "unsuitable_image", f"strokes are only {stroke_width:.1f} pixels wide; scan the original at 300 dpi"
        )


def _has_colour(tiles: Tiles) -> bool:
    """Black ink in a colour capture is not quite neutral, or varies from place to place, or has coloured edges.

    The limits grow with the paper's tint, because rounding and JPEG make a tinted grey ragged.
    """
    tint = min(float(np.linalg.norm(tiles.chroma.mean((1, 2, 3)))), 10)
    if own_colour(tiles) > 0.01 + 0.0015 * tint:
        return True
    near, far = colour_variety(tiles)
    return near > 0.5 and (far > 0.15 + 0.025 * tint or fringes(tiles) > 0.04)


def assess(signs: np.ndarray) -> tuple[np.ndarray, float]:
    """The chance of each of `FAULTS`, and the colour noise."""
    weights = _weights()
    values = (signs - weights["mean"]) / weights["spread"]
    for layer in range(3):
        values = weights[f"{layer}.weight"] @ (values.clip(0) if layer else values) + weights[f"{layer}.bias"]
    return softmax(values[:-1])[1:], max(float(np.expm1(values[-1])), 0) / 1000


@cache
def _weights() -> dict[str, np.ndarray]:
    return load_file(shipped_path("capture"))

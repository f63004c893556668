"""Simulated handwriting: where a pen went, and how much ink it left."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.interpolate import splev, splprep
from scipy.ndimage import gaussian_filter1d

# Each glyph is strokes separated by "|", and each stroke is points "xy" of one digit each, through which a
# spline runs. The baseline is y=3, small letters reach y=6, and tall ones y=9.
GLYPHS = {
    "a": "35 26 05 04 13 34 36|36 34 43",
    "b": "09 06 03|05 26 35 34 13 03",
    "c": "35 26 05 04 13 33",
    "d": "35 26 05 04 13 34|39 36 34 43",
    "e": "04 25 26 16 05 04 13 33",
    "f": "38 29 18 15 12|06 26 36",
    "g": "35 26 05 04 13 34|36 33 31 10 01",
    "h": "09 06 03|04 26 35 33",
    "i": "06 04 13|08 18",
    "j": "26 23 21 10 01|28 38",
    "k": "09 06 03|36 15 04|15 24 33",
    "l": "19 07 04 13",
    "m": "06 03|05 16 25 23|25 46 55 53",
    "n": "06 03|04 26 35 33",
    "o": "26 05 04 13 34 35 26 16",
    "p": "06 03 00|05 26 35 34 13 03",
    "q": "35 26 05 04 13 34|36 33 30 41",
    "r": "06 03|04 16 36",
    "s": "26 16 05 24 23 03",
    "t": "18 15 13 33|06 16 36",
    "u": "06 04 13 34 36|36 34 43",
    "v": "06 14 23|23 35 36",
    "w": "06 04 13 25|25 33 44 46",
    "x": "06 24 33|36 14 03",
    "y": "06 04 13 34 36|36 33 31 10 01",
    "z": "06 36|36 03|03 33",
    "0": "28 07 04 13 34 37 28 18",
    "1": "07 18|18 15 13",
    "2": "07 28 37 15 03|03 23 43",
    "3": "08 28 37 16|16 35 34 13 03",
    "4": "28 16 05|05 25 45|37 35 33",
    "5": "38 08|08 06|06 26 34 13 03",
    "6": "38 17 04 13 34 25 04",
    "7": "08 28 38|38 25 13",
    "8": "37 28 07 25 34 13 04 26 37",
    "9": "37 28 07 15 37|38 35 23",
}
OVERSAMPLING = 3
Glyph = list[np.ndarray]  # the ``[points, 2]`` of each stroke


@dataclass(frozen=True)
class Writer:
    slant: float
    stretch: float
    tremor: float
    pressure: float

    @classmethod
    def numbered(cls, number: int) -> Writer:
        low, high = (-0.1, 0.85, 0.1, 0.9), (0.35, 1.15, 0.22, 1.1)
        return cls(*np.random.default_rng([7, number]).uniform(low, high))


def parse_glyph(text: str) -> Glyph:
    return [np.array([list(point) for point in each.split()], float) for each in text.split("|")]


def write_word(
    text: Sequence[str | Glyph],
    writer: Writer,
    unit: float,
    nib: float,
    rng: np.random.Generator,
    unevenness: float = 0.15,
) -> tuple[np.ndarray, np.ndarray]:
    """The share of each pixel that ink covers, and that ink's relative thickness; both ``11 * unit`` high.

    ``unit`` is a third of a small letter's height and ``nib`` the stroke width, both in pixels.
    """
    paths, advance = [], 0.0
    for character in text:
        strokes = parse_glyph(GLYPHS[character]) if isinstance(character, str) else character
        for points in strokes:
            points = points + rng.normal(0, writer.tremor, points.shape)
            spline = splprep(points.T, s=0, k=min(3, len(points) - 1))[0]
            x, y = splev(np.linspace(0, 1, 8 * len(points)), spline)
            paths.append(np.stack([(x + advance) * writer.stretch + writer.slant * y, 10 - y], 1) * unit)
        advance += max(points[:, 0].max() for points in strokes) + 0.9
    xs = np.concatenate(paths)[:, 0]
    left = xs.min() - nib - 2
    height, width = round(11 * unit), round(xs.max() + nib + 2 - left)
    canvas = np.zeros((height * OVERSAMPLING, width * OVERSAMPLING), np.uint8)
    for path in paths:
        wobble = gaussian_filter1d(rng.normal(size=len(path)), 3) * 3.2 + rng.normal(0, 0.5)
        levels = (100 * writer.pressure * np.exp(unevenness * wobble)).clip(20, 255)
        points = np.rint((path - (left, 0)) * OVERSAMPLING).astype(int).tolist()
        for start, end, level in zip(points, points[1:], levels, strict=False):
            cv2.line(canvas, start, end, int(level), max(1, round(nib * OVERSAMPLING) - 1))
    cover, amount = (
        cv2.resize(each.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
        for each in (canvas > 0, canvas / 100)
    )
    return cover, amount / np.maximum(cover, 1e-6)

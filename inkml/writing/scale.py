"""How far a page can be shrunk for the finder. A file's dpi tag plays no part."""

import math

import cv2
import numpy as np

PROBES = 48  # rows, and as many columns
DEEP = 0.25  # the share of the paper's light that a stroke takes at least
FEWEST_CROSSINGS, RULE_REACH = 12, 12
THIN = 0.35  # the quantile of widths that sets the scale, so that heavy print and the desk do not
THICKEST, THINNEST = 3.0, 1.4  # those strokes' widths, once shrunk, between which the finder does best
COARSE, USUAL = 2.2, 3.0  # a width that cannot bear halving; that of a fine pen at 300 dpi
ENOUGH_PIXELS, TOO_MANY_PIXELS = 1.5e6, 6e6
STRIP = 48  # rows that stay in cache


def _light(rgb: np.ndarray, axis: int, probes: np.ndarray) -> np.ndarray:
    """``[probes, length]``: the darkest channel along some rows or columns."""
    lines = rgb.take(probes, axis)
    light = np.minimum(lines[..., 0], np.minimum(lines[..., 1], lines[..., 2])).astype(np.uint8)
    return np.ascontiguousarray(light.T if axis else light)


def _crossings(light: np.ndarray, paper: np.ndarray) -> np.ndarray:
    """The width of each stroke that lines of pixels cross: its area over its depth."""
    depth = (paper - light) / (paper + np.float32(20))  # noise on a dark desk is no stroke
    depth[:, [0, -1]] = 0
    depth = depth.ravel()
    inside = np.flatnonzero(depth > DEEP / 2)
    if not len(inside):
        return np.empty(0)
    starts = np.flatnonzero(np.diff(inside, prepend=-2) > 1)
    area, peak = (how.reduceat(depth[inside], starts) for how in (np.add, np.maximum))
    return (area / peak)[peak > max(DEEP, 0.6 * np.quantile(peak, 0.9))]


def thin_stroke_width(rgb: np.ndarray, without_rules: bool = False) -> float | None:
    """In pixels, from a few rows and columns of ``[H, W, 3]``. Mirroring or turning the page does not change it."""
    widths, reach = [], max(16, max(rgb.shape) // 80)
    for axis, size in enumerate(rgb.shape[:2]):
        half = (np.arange(0.5, PROBES / 2) * size / PROBES).astype(int)
        probes = np.union1d(half, size - 1 - half)
        light = _light(rgb, axis, probes)
        paper = cv2.morphologyEx(light, cv2.MORPH_CLOSE, np.ones((1, 2 * reach + 1), np.uint8))
        if without_rules:  # a rule is as dark some way off on both sides
            sides = (_light(rgb, axis, (probes + step).clip(0, size - 1)) for step in (-RULE_REACH, RULE_REACH))
            paper = np.maximum(*(cv2.erode(side, np.ones((1, 5), np.uint8)) for side in sides)).clip(light, paper)
        widths.append(_crossings(light, paper))
    crossings = np.concatenate(widths)
    return float(np.quantile(crossings, THIN)) if len(crossings) >= FEWEST_CROSSINGS else None


def choose_shrink(rgb: np.ndarray, coarse: bool = False) -> int:
    """As little as makes the strokes thin enough, and on a large page as much as they can bear.

    A page known to be ``coarse``, as cubes are, keeps its size unless its strokes are too wide.
    """
    width, pixels = thin_stroke_width(rgb) or USUAL, rgb.shape[0] * rgb.shape[1]
    if width < COARSE and not coarse:  # hairlines can outnumber the strokes
        width = thin_stroke_width(rgb, without_rules=True) or USUAL
    least = math.ceil(width / (THICKEST + 1 if coarse else THICKEST))  # blur widens a cube's strokes
    most = 1 if coarse or (width < COARSE and pixels < TOO_MANY_PIXELS) else max(2, int(width / THINNEST))
    return max(least, min(most, math.ceil(math.sqrt(pixels / ENOUGH_PIXELS))))


def shrunk(rgb: np.ndarray, shrink: int) -> np.ndarray:
    """Means of squares of ``shrink`` pixels. The odd rows and columns at the far edges are dropped."""
    height, width = (max(1, side // shrink) for side in rgb.shape[:2])
    rgb = rgb[: height * shrink, : width * shrink]
    if shrink > 2 and shrink % 2 == 0 and min(rgb.shape[:2]) >= shrink:  # OpenCV halves much faster than it shrinks
        return shrunk(shrunk(rgb, 2), shrink // 2)
    if shrink == 3 and min(rgb.shape[:2]) >= 3 and rgb.dtype == np.uint8:
        return np.concatenate([_third(rgb[top : top + STRIP]) for top in range(0, len(rgb), STRIP)])
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)


def _third(strip: np.ndarray) -> np.ndarray:
    """The bytes that OpenCV gives, in half its time, since whole rows are added at once."""
    wide = strip.astype(np.uint16)
    rows = wide[::3] + wide[1::3] + wide[2::3]
    rows[:, :-2] += rows[:, 1:-1] + rows[:, 2:]
    corners = cv2.resize(rows, (strip.shape[1] // 3, len(rows)), interpolation=cv2.INTER_NEAREST)
    return cv2.convertScaleAbs(corners, alpha=1 / 9)

"""Measurements of what a capture did to the handwriting, from a few tiles of it. They run on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import fft

from inkml.records import Box

TILE, MOST_TILES = 64, 16
GRID = 16  # tiles start on it, so that a codec's blocks fall alike in all of them
USUAL_WIDTH = 4.7  # a page whose strokes are twice as wide, or more, is reduced
LEAST_CONTRAST = 20
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32)

_WINDOW = np.sqrt(np.outer(*[np.hanning(TILE + 2)[1:-1]] * 2)).astype(np.float32)
_FREQUENCY = np.hypot(fft.fftfreq(TILE)[:, None], fft.rfftfreq(TILE)).ravel()  # cycles a pixel
_EDGES = np.array([0.02, 0.05, 0.09, 0.13, 0.17, 0.21, 0.26, 0.32, 0.4, 0.5, 0.75])
_RINGS = ((_EDGES[:-1] <= _FREQUENCY[:, None]) & (_EDGES[1:] > _FREQUENCY[:, None])).astype(np.float32)
_RINGS /= _RINGS.sum(0) * TILE**2
_COSINES = fft.dct(np.eye(8, dtype=np.float32), norm="ortho")[:, :2]
_WAVES = np.kron(_COSINES, _COSINES)[:, 1:]
_STEPS = (1.5, 4.5, 7.5, 11.5, 16, 24, 40)


@dataclass(frozen=True)
class Tiles:
    luma: np.ndarray  # [N, H, W] on a 0-255 scale
    chroma: np.ndarray  # [2, N, H, W]
    depth: np.ndarray  # [N, H, W]: 0 on the tile's paper, and 1 in the cores of its strokes
    paper: np.ndarray  # [N]: its luma
    contrast: np.ndarray  # [N]
    factor: int  # by which the page was reduced

    @property
    def width(self) -> float:
        """Of the strokes, in pixels: twice the area over the outline."""
        ink = self.depth > 0.5
        crossings = (ink[:, 1:] ^ ink[:, :-1]).sum((1, 2)) + (ink[..., 1:] ^ ink[..., :-1]).sum((1, 2))
        return float(np.median(8 / np.pi * ink.sum((1, 2)) / crossings.clip(1)))


def sample_tiles(rgb: np.ndarray, boxes: Sequence[Box] | None) -> Tiles | None:
    """Tiles spread evenly along the words of an ``[H, W, 3]`` page, or None if they hold no marks."""
    boxes = _busiest(rgb) if boxes is None else boxes
    tiles = _cut(rgb, boxes, 1)
    factor = min(round(tiles.width / USUAL_WIDTH), 4) if tiles else 1
    return _cut(rgb, boxes, factor) if factor > 1 else tiles


def _busiest(rgb: np.ndarray) -> list[Box]:
    """The parts of a crop, each about a tile, that vary most."""
    rows, columns = (np.linspace(0, side, 1 + max(round(side / TILE), 1)).astype(int) for side in rgb.shape[:2])
    parts = [Box(x0, y0, x1, y1) for y0, y1 in pairwise(rows) for x0, x1 in pairwise(columns)]
    return sorted(parts, key=lambda part: -rgb[part.slices][::2, ::2, 1].std())[:MOST_TILES]


def _cut(rgb: np.ndarray, boxes: Sequence[Box], factor: int) -> Tiles | None:
    side, corners = TILE * factor, np.array(boxes).reshape(-1, 2, 2)
    sizes = corners[:, 1] - corners[:, 0]
    counts = np.maximum(sizes.max(1) // side, 1)
    places = np.unique(np.linspace(0, counts.sum() - 1, MOST_TILES).round().astype(int))
    word = np.searchsorted(counts.cumsum(), places, "right")
    along = (counts.cumsum()[word] - places - 0.5) / counts[word]
    is_longer = (sizes == sizes.max(1, keepdims=True))[word]
    starts = corners[word, 0] + sizes[word] * np.where(is_longer, along[:, None], 0.5) - (side - GRID) / 2
    starts = starts.clip(0, np.maximum(np.array(rgb.shape[1::-1]) - side, 0)).astype(int) // GRID * GRID
    crops = (np.ascontiguousarray(rgb[y : y + side, x : x + side]) for x, y in starts.tolist())
    padded = [
        cv2.copyMakeBorder(crop, 0, side - crop.shape[0], 0, side - crop.shape[1], cv2.BORDER_REFLECT) for crop in crops
    ]
    planes = _pooled((TO_YCBCR @ np.array(padded, np.float32).reshape(-1, 3).T).reshape(3, -1, side, side), factor)
    ranked = np.sort(planes[0].reshape(len(padded), -1))
    paper = ranked[:, TILE**2 * 7 // 10]
    contrast = paper - ranked[:, TILE**2 // 70]
    kept = contrast > max(LEAST_CONTRAST, 0.3 * np.median(contrast))
    if not kept.any():
        return None
    luma, paper, contrast = planes[0, kept], paper[kept], contrast[kept]
    depth = (paper[:, None, None] - luma) / contrast[:, None, None]
    return Tiles(luma, planes[1:, kept], depth, paper, contrast, factor)


def _pooled(planes: np.ndarray, factor: int) -> np.ndarray:
    """Means over squares of the last two axes."""
    *others, height, width = planes.shape
    rows = cv2.resize(planes.reshape(-1, width), None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return rows.reshape(*others, height // factor, width // factor)


def own_colour(tiles: Tiles) -> float:
    """How far the ink's colour is from any tinted grey: the chroma that its strokes gain with each level of luma."""
    luma, chroma = _pooled(tiles.luma, 4), _pooled(tiles.chroma, 4)
    darker = luma - luma.mean((1, 2), keepdims=True)
    slope = (chroma * darker).sum((2, 3)) / np.square(darker).sum((1, 2)).clip(1)
    # A tint fades towards black, stays, or, like sepia, is strongest in the middle tones.
    tint = chroma.mean((2, 3)) / luma.mean((1, 2)).clip(1)
    share = ((slope * tint).sum(0) / np.square(tint).sum(0).clip(1e-12)).clip(-3, 1.5)
    return float(np.median(np.linalg.norm(slope - share * tint, axis=0)))


def fringes(tiles: Tiles) -> float:
    """Chroma that goes with the slope of luma: a colour sensor's channels never lie exactly on each other."""
    slopes = np.stack(np.gradient(tiles.luma, axis=(1, 2)))
    shifts = np.einsum("anyx,cnyx->acn", slopes, tiles.chroma) / np.square(slopes).sum((2, 3)).clip(1)[:, None]
    return float(np.linalg.norm(np.median(shifts, 2)))


def colour_variety(tiles: Tiles) -> list[float]:
    """In levels: the chroma that follows from no tone curve and is shared 4 and 16 pixels apart, as noise is not."""
    luma, chroma = _pooled(tiles.luma, 4), np.moveaxis(_pooled(tiles.chroma, 4), 0, -1)
    tones, fitted = np.polynomial.chebyshev.chebvander(luma / 128 - 1, 3), np.ones(len(luma), bool)
    for _ in range(2):  # the second time without the tiles that fit worst, as under a coloured imprint
        own = tones[fitted].reshape(-1, 4).astype(float)
        rest = chroma - tones @ np.linalg.lstsq(own.T @ own, own.T @ chroma[fitted].reshape(-1, 2))[0]
        misfit = np.square(rest).sum((1, 2, 3))
        fitted = misfit <= 3 * np.median(misfit)
    both_ways = np.concatenate([rest, rest.swapaxes(1, 2)], 3)
    shared = (np.median((both_ways[:, lag:] * both_ways[:, :-lag]).sum(3).mean((1, 2)) / 2) for lag in (1, 4))
    return [float(np.sqrt(max(each, 0))) for each in shared]


def signs_of_loss(tiles: Tiles) -> np.ndarray:
    """The logarithms of sharpness, grain and blocking, in luma and in chroma."""
    general = [len(tiles.luma), tiles.factor, tiles.width, tiles.contrast.mean(), 256 - np.median(tiles.paper)]
    periods = [*_periods(tiles.luma), *_periods(tiles.chroma)]
    signs = np.array([*general, _relief(tiles), *_spectra(tiles), *_grain(tiles), *periods, *_steps(tiles)])
    return np.log(signs + 0.01, dtype=np.float32)


def _relief(tiles: Tiles) -> float:
    """Steps within strokes against those at their edges. A copier's text layer has none."""
    ink, steps = tiles.depth > 0.5, np.abs(np.diff(tiles.depth))
    inside, edge = ink[..., 1:] & ink[..., :-1], ink[..., 1:] ^ ink[..., :-1]
    return float(steps[inside].sum() * edge.sum() / max(steps[edge].sum() * inside.sum(), 1e-9))


def _spectra(tiles: Tiles) -> np.ndarray:
    """In rings of frequency: the amplitude of luma, of chroma, and of the chroma that follows the luma."""
    planes = np.concatenate([tiles.luma[None], tiles.chroma])
    waves = fft.rfft2((planes - planes.mean((2, 3), keepdims=True)) * _WINDOW).reshape(3, len(tiles.luma), -1)
    cross, power = (waves * waves[0].conj()).real @ _RINGS, np.square(np.abs(waves[1:])).sum(0) @ _RINGS
    following = np.square(cross[1:]).sum(0) / cross[0].clip(1e-6)
    return np.sqrt(np.concatenate([cross[0], power, following], 1).mean(0))


def _grain(tiles: Tiles) -> list[float]:
    """At three scales, on bare paper and in strokes: the usual size of the finest detail, and its mean."""
    planes, depth, found = np.concatenate([tiles.luma[None], tiles.chroma]), tiles.depth, []
    for _ in range(3):
        detail = np.abs(np.diff(np.diff(planes, axis=2), axis=3)).reshape(3, -1)
        deepest = cv2.dilate(depth.reshape(-1, depth.shape[2]), None).reshape(depth.shape)  # type: ignore[call-overload]
        zones = np.stack([(deepest < 0.15)[:, 1:, 1:].ravel(), (depth > 0.3)[:, 1:, 1:].ravel()]).astype(np.float32).T
        zones /= zones.sum(0).clip(1)
        detail = np.stack([detail[0], detail[1] + detail[2]])
        found += [*np.exp(np.log(detail + 0.1) @ zones).ravel(), *(detail @ zones).ravel()]
        planes, depth = _pooled(planes, 2), _pooled(depth, 2)
    return found


def _steps(tiles: Tiles) -> np.ndarray:
    """The sizes of JPEG's coarsest waves, as a histogram. Quantising leaves none between zero and its step."""
    found = []
    for planes in (tiles.luma, _pooled(tiles.chroma, 2)):
        blocks = planes.reshape(-1, 8, planes.shape[-1] // 8, 8).swapaxes(1, 2).reshape(-1, 64)
        found.append(np.bincount(np.searchsorted(_STEPS, np.abs(blocks @ _WAVES).ravel()), minlength=len(_STEPS) + 1))
    return np.concatenate([counts / counts.sum() for counts in found])


def _periods(planes: np.ndarray) -> np.ndarray:
    """Blocks and enlarging both make detail recur along rows and columns alike.

    This gives its strength at each harmonic of 16 pixels, and the strongest other peak with its frequency.
    """
    planes, strengths = planes.reshape(-1, TILE, TILE), []
    for axis in (1, 2):
        profile = np.sqrt(np.abs(np.diff(planes, 3, axis))).mean(3 - axis)
        waves = fft.rfft((profile - profile.mean(1, keepdims=True)) / (profile.mean() + 0.05), 3 * TILE)
        strengths.append(np.sqrt(np.square(np.abs(waves)).mean(0)))
    strength = np.minimum(*strengths)
    peaks = strength / cv2.blur(strength[None], (25, 1))[0].clip(1e-6)
    harmonics = np.arange(len(peaks)) % (3 * TILE // GRID) == 0
    others = np.where(np.arange(len(peaks)) % (3 * TILE // 8) < 2, 0, peaks)[24:]
    return np.array([*strength[harmonics][1:], *peaks[24::24], others.max(), 1 + others.argmax() / 24])

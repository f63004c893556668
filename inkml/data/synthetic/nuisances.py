"""What makes one ink look like two on a real page, simulated: highlighter, striking out, retracing and shadow."""

from collections.abc import Sequence

import cv2
import numpy as np

from inkml.data.synthetic.degrade import as_bytes, fringed, jpeg
from inkml.features.word import Word
from inkml.records import Box

HIGHLIGHTERS = np.array([(1, 0.98, 0.45), (0.65, 0.98, 0.55), (1, 0.62, 0.8), (1, 0.78, 0.45), (0.6, 0.88, 1)])
FLARE = 10.0  # the level that no amount of ink takes away


def _multiplied(rgb: np.ndarray, box: Box, transmission: np.ndarray) -> np.ndarray:
    page = rgb.copy()
    page[box.slices] = as_bytes(FLARE + (rgb[box.slices] - FLARE) * transmission)
    return page


def _transmission(rgb: np.ndarray, box: Box) -> np.ndarray:
    """Of the word's ink alone."""
    share = rgb[box.slices] / np.percentile(rgb[box.slices], 75, (0, 1)).clip(1)
    return np.where(share.mean(2, keepdims=True) < 0.85, share.clip(max=1), 1).astype(np.float32)


def highlighted(rgb: np.ndarray, word: Box, rng: np.random.Generator) -> np.ndarray:
    """A band over the word, which may miss its top, its foot or one end."""
    box, height = word.grown(60, rgb.shape, 20), word.y1 - word.y0
    x0, y0, x1, y1 = np.subtract(word, 2 * box[:2]) + rng.normal(0, (0.4, 0.15, 0.4, 0.15)) * height
    band = np.zeros(rgb[box.slices].shape[:2], np.float32)
    cv2.rectangle(band, (round(x0), round(y0)), (round(x1), round(y1)), 1, -1)
    absorbed = (1 - rng.choice(HIGHLIGHTERS)) * rng.uniform(0.6, 1.2)
    return _multiplied(rgb, box, 1 - cv2.GaussianBlur(band, (0, 0), 1.2)[..., None] * absorbed)


def struck_out(rgb: np.ndarray, word: Box, rng: np.random.Generator) -> np.ndarray:
    """A line or a scribble through the word, in its own ink."""
    strokes, (height, width) = Word.of(rgb[word.slices]).strokes, rgb[word.slices].shape[:2]
    if not (cores := strokes.mask & (strokes.darkness > 0.8 * strokes.peak)).any():
        return rgb
    ink = 1 - np.median(strokes.absorption[:, cores].numpy(), 1)
    turns = int(rng.choice([2, 3, 5, 9]))
    x = np.where(np.arange(turns) % 2, 0.95, 0.05) if turns < 9 else np.linspace(0.05, 0.95, turns)
    y = rng.uniform(0.35, 0.65, turns) if turns < 9 else np.where(np.arange(turns) % 2, 0.25, 0.75)
    line = np.zeros((height, width), np.uint8)
    cv2.polylines(line, [np.stack([x * width, y * height], 1).astype(np.int32)], False, 255, 2, cv2.LINE_AA)
    cover = cv2.GaussianBlur(line / np.float32(255), (0, 0), 0.7)[..., None]
    return _multiplied(rgb, word, 1 - cover * (1 - ink ** rng.uniform(0.9, 1.4)))


def retraced(rgb: np.ndarray, word: Box, rng: np.random.Generator) -> np.ndarray:
    """The word, or a letter or two of it, written over once more."""
    width = min(word.x1 - word.x0, round((word.y1 - word.y0) * rng.choice([0.7, 1.4, 9])))
    left = int(rng.choice([word.x0, int(rng.integers(word.x0, word.x1 - width + 1))]))
    box = word._replace(x0=left, x1=left + width)
    return _multiplied(rgb, box, np.roll(_transmission(rgb, box), rng.integers(-2, 3, 2), (0, 1)))


def shaded(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The soft edge of a tinted shadow runs across the page."""
    y, x = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
    angle, (row, column) = rng.uniform(0, 2 * np.pi), rng.uniform(0, rgb.shape[:2])
    across = ((x - column) * np.cos(angle) + (y - row) * np.sin(angle)).astype(np.float32)
    depth = (rng.uniform(0.15, 0.5) * np.exp(rng.normal(0, 0.08, 3))).astype(np.float32)
    shade = (0.5 + 0.5 * np.tanh(across / np.float32(np.exp(rng.uniform(2.5, 5.5)))))[..., None]
    return _multiplied(rgb, Box(0, 0, rgb.shape[1], rgb.shape[0]), 1 - shade * depth)


def marked(rgb: np.ndarray, word: Box, rng: np.random.Generator) -> np.ndarray:
    """The word highlighted, struck out or retraced."""
    return (highlighted, struck_out, retraced)[int(rng.integers(3))](as_bytes(rgb), word, rng)


def with_nuisances(rgb: np.ndarray, words: Sequence[Box], rng: np.random.Generator) -> np.ndarray:
    """One of the words `marked`, and now and then a poorer capture."""
    rgb = marked(rgb, words[int(rng.integers(len(words)))], rng)
    if rng.random() < 0.25:
        rgb = shaded(rgb, rng)
    if rng.random() < 0.25:
        rgb = fringed(rgb, rng.normal(0, 0.2, 2))
    return np.ascontiguousarray(jpeg(rgb, int(rng.integers(70, 95)))) if rng.random() < 0.4 else rgb

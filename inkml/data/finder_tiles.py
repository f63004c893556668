"""Training tiles for the handwriting finder: real pages and generated forms, with real words written over them."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from inkml.data.cache import cached_array
from inkml.data.finder_labels import WRITING, finder_pages, flat
from inkml.data.labelled_pages import LabelledPage
from inkml.data.synthetic.degrade import as_bytes
from inkml.data.synthetic.forms import lone_stamp, printed_scrap, random_form
from inkml.data.synthetic.handwriting import GLYPHS, Writer, write_word

TILE, CELL = 128, 16
FORMS, FORM_SIZE = 400, (640, 896)
GENERATED_WORDS, PRINTED_SCRAPS = 400, 4000
STAMP_REACH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
STAMP_COLOURS = np.array([(1, 0.9, 0.35), (0.75, 1, 0.4), (0.2, 1, 0.9), (1, 0.45, 0.7), (1, 1, 1)])  # absorption


def _in_black(cover: np.ndarray) -> np.ndarray:
    return as_bytes(np.repeat(255 * cv2.GaussianBlur(cover, (0, 0), 0.6)[..., None], 3, 2))


def _form(number: int) -> np.ndarray:
    light = random_form(*FORM_SIZE, np.random.default_rng([3, number]))
    return flat(255 * cv2.GaussianBlur(light, (0, 0), 0.7))


def _marked_places(image: np.ndarray) -> np.ndarray:
    """``[places, 2]`` x and y of the cells that hold a mark. Those with handwriting are listed twice."""
    marks = [image[..., 1] > 80, *([image[..., 3] == WRITING] if image.shape[2] > 3 else [])]
    cells = (cv2.dilate(each.astype(np.uint8), np.ones((CELL, CELL)))[::CELL, ::CELL] for each in marks)
    return np.concatenate([[np.array(image.shape[1::-1]) // 2], *(CELL * np.argwhere(each.T) for each in cells)])


def _generated_word(rng: np.random.Generator) -> np.ndarray:
    digits = rng.random() < 0.6
    text = "".join(rng.choice(list(GLYPHS)[-10:] if digits else list(GLYPHS)[:26], rng.integers(1, 7)))
    writer, nib = Writer.numbered(int(rng.integers(100, 1000))), rng.uniform(2.5, 7)
    unit = rng.uniform(10, 30) if len(text) < 4 and rng.random() < 0.3 else rng.uniform(5, 10)
    spaced = digits and rng.random() < 0.5  # as in a row of boxes, where neat digits pass for a serial number
    parts = [write_word(part, writer, unit, nib, rng) for part in (text if spaced else [text])]
    gap = ((0, 0), (0, int(spaced * rng.uniform(1, 4) * unit)))
    return _in_black(np.hstack([np.pad(cover * (1 - np.exp(-2 * thickness)), gap) for cover, thickness in parts]))


def cached_forms() -> np.ndarray:
    return cached_array(("forms", FORMS, FORM_SIZE), lambda: np.stack([_form(number) for number in range(FORMS)]))


class Tiles:
    """Pages are taken to be about 300 dpi."""

    def __init__(self, pages: Sequence[LabelledPage]) -> None:
        real, rng = finder_pages(pages), np.random.default_rng(0)
        self.pages = [(page.pixels, _marked_places(page.pixels)) for page in real]
        self.forms = [(form, _marked_places(form)) for form in cached_forms()]
        self.words = [word for page in real for word in page.words]
        self.words += [_generated_word(rng) for _ in range(min(GENERATED_WORDS, 50 + len(self.words) // 2))]
        self.scraps = [_in_black(0.9 * printed_scrap(rng)) for _ in range(PRINTED_SCRAPS)]
        stamps = (_in_black(lone_stamp(rng)) for _ in range(PRINTED_SCRAPS // 5))
        self.stamps = [(cv2.blur(stamp, (2, 2)), _marked_places(stamp)) for stamp in stamps]
        # Rare papers are drawn more often than their share.
        counts = np.array([sum(other.paper == page.paper for other in pages) for page in pages]) ** -0.7
        self.odds = counts / counts.sum()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Absorption ``[count, 3, TILE, TILE]``, and labels ``[count, 2, TILE, TILE]``: handwriting, near a stamp.

        A label is 0, 1 or, where unknown, between.
        """
        tiles, labels = zip(*(self._tile(rng) for _ in range(count)), strict=True)
        return torch.from_numpy(np.stack(tiles)), torch.from_numpy(np.stack(labels))

    def _tile(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        is_real = rng.random() < 0.45
        source, places = (
            self.pages[rng.choice(len(self.pages), p=self.odds)] if is_real else self.forms[rng.integers(FORMS)]
        )
        scale, angle = np.exp(rng.uniform(-0.45, 0.6)), rng.normal(0, 3)
        view = _view(source, places[rng.integers(len(places))], scale, angle, rng)
        light, label = 1 - view[:3], view[3] if is_real else np.zeros((TILE, TILE), np.float32)
        if rng.random() < 0.2:  # show-through
            back = cv2.GaussianBlur(self._word(scale, angle, rng)[1, :, ::-1], (0, 0), rng.uniform(0.6, 1.5))
            light *= 1 - rng.uniform(0.1, 0.3) * back
        for _ in range(rng.choice(3, p=(0.35, 0.45, 0.2))):  # placed and coloured like the words: only shape tells
            scrap = _placed(self.scraps[rng.integers(PRINTED_SCRAPS)], scale, angle, rng)
            light, label = light * (1 - scrap), label * (scrap.max(0) < 0.3)
        near_stamp = np.zeros_like(label)
        if rng.random() < 0.22:  # across whatever is written
            stamp = self._stamp(scale, rng)
            light, label = light * (1 - stamp), label * (stamp.max(0) < 0.2)
            near_stamp = cv2.dilate((stamp.max(0) > 0.1).astype(np.float32), STAMP_REACH)
        for _ in range(rng.choice(4, p=(0.5, 0.4, 0.1, 0) if is_real else (0.25, 0.35, 0.25, 0.15))):
            word = self._word(scale, angle, rng)
            # Where a stroke crosses print, its colour is no evidence.
            label = np.maximum(label, (word.max(0) > 0.1) & (light.mean(0) > 0.55))
            light *= 1 - word
        tile = 1 - light
        if (colours := rng.random()) < 0.25:
            tile = _in_any_colour(tile, rng)
        elif colours < 0.4:
            tile = tile[rng.permutation(3)]
        if rng.random() < 0.3:
            tile = cv2.GaussianBlur(tile.reshape(-1, TILE), (0, 0), rng.uniform(0.4, 0.9)).reshape(tile.shape)
        noise = (rng.random((TILE, TILE), np.float32) - 0.5) * rng.uniform(0, 0.08) + rng.uniform(0, 0.04)
        tile = tile * rng.uniform(0.6, 1.15) + noise
        turns = int(rng.integers(4)) if rng.random() < 0.15 else 0
        return np.rot90(tile, turns, (1, 2)), np.rot90(np.stack([label, near_stamp]), turns, (1, 2))

    def _stamp(self, scale: float, rng: np.random.Generator) -> np.ndarray:
        stamp, places = self.stamps[rng.integers(len(self.stamps))]
        colour = (rng.choice(STAMP_COLOURS) + rng.normal(0, 0.1, 3)).clip(0, 1).astype(np.float32)
        view = _view(stamp, rng.choice(places), 0.5 * scale, rng.normal(0, 20), rng)
        return view * colour[:, None, None]

    def _word(self, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
        word = self.words[rng.integers(len(self.words))]
        if rng.random() < 0.35:  # a lone letter or digit, cut where the word is thinnest
            gaps = np.flatnonzero(word[..., 1].max(0) < 40)
            ends = gaps[gaps > (start := rng.choice(gaps) if len(gaps) else 0) + 15]
            word = word[:, start : ends[0]] if len(ends) else word
        if rng.random() < 0.15:  # a large hand with a fine pen
            return _thinned(_placed(word, scale * rng.uniform(1.5, 4), angle + rng.normal(0, 10), rng), rng)
        if rng.random() < 0.3:  # a felt tip, or a broad nib
            word = cv2.dilate(word, np.ones(rng.integers(1, 6, 2), np.uint8))
        return _placed(word, scale, angle + rng.normal(0, 6), rng)


def _in_any_colour(absorption: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    colour = rng.permutation([1, rng.uniform(0.3, 1), rng.uniform(0.1, 0.7)]) if rng.random() < 0.5 else np.ones(3)
    return absorption.max(0) * (colour * rng.uniform(0.8, 1.15)).astype(np.float32)[:, None, None]


def _placed(word: np.ndarray, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    size = 0.5 * scale * np.exp(rng.uniform(-0.35, 0.35))
    word = _view(cv2.blur(word, (2, 2)), rng.uniform(0, word.shape[1::-1]), size, angle, rng)
    return (_in_any_colour(word, rng) if rng.random() < 0.6 else word).clip(0, 1)


def _thinned(word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the middle of each stroke, at its full depth."""
    depth = word.max(0)
    inside = cv2.distanceTransform((depth > 0.45 * depth.max()).astype(np.uint8), cv2.DIST_L2, 3)
    inside = cv2.GaussianBlur(inside, (0, 0), 1.0)
    return word * (inside - cv2.dilate(inside, np.ones((7, 7))) + rng.uniform(0.8, 1.6)).clip(0, 1) * (inside > 0.5)


def _view(image: np.ndarray, centre: np.ndarray, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    """A ``[channels, TILE, TILE]`` tile that holds the point ``centre`` of ``image``."""
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, float(scale))
    matrix[:, 2] = matrix[:, 2] + TILE * rng.uniform(0.1, 0.9, 2) - centre
    return np.stack(cv2.split(cv2.warpAffine(image, matrix, (TILE, TILE)))) * np.float32(1 / 255)

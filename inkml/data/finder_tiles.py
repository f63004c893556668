"""Training tiles for the handwriting finder: real pages and generated forms, with real words written over them."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from inkml.data.cache import cached_array
from inkml.data.forms import printed_scrap, random_form
from inkml.data.handwriting import GLYPHS, Writer, write_word
from inkml.data.labelled_pages import LabelledPage
from inkml.ink.filters import dilate, erode
from inkml.ink.sheet import absorption_of
from inkml.ink.word import Word

TILE = 128
FORMS, FORM_SIZE = 250, (640, 896)
GENERATED_WORDS, PRINTED_SCRAPS = 150, 1500
IGNORED = 128  # between the labels 0 and 255


def _as_bytes(share: np.ndarray) -> np.ndarray:
    return np.rint(255 * share).clip(0, 255).astype(np.uint8)


def _deepest(absorption: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(absorption[..., 0], absorption[..., 1]), absorption[..., 2])


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _flat(rgb: np.ndarray) -> np.ndarray:
    return _as_bytes(absorption_of(Word.of(_halved(rgb)).rgb).permute(1, 2, 0).numpy())


def _form(number: int) -> np.ndarray:
    light = random_form(*FORM_SIZE, np.random.default_rng([3, number]))
    return _flat(255 * cv2.GaussianBlur(light, (0, 0), 0.7))


def _real_page(page: LabelledPage) -> tuple[np.ndarray, list[np.ndarray]]:
    """Absorption and label as ``[h, w, 4]``; and each word's absorption alone, at full size."""
    rgb, words = page.read(), []
    labels = np.zeros(rgb.shape[:2], np.uint8)
    for area in page.fields(rgb.shape, 24):
        labels[area.slices][Word.of(rgb[area.slices]).strokes.clear.numpy()] = IGNORED
    for box in page.other:
        place = box.grown(2, rgb.shape, 10).slices
        dark = Word.of(rgb[place]).strokes.darkness > 0.3
        frames = dilate(erode(dilate(dark, 1, 0), 0, 60), 1, 62) | dilate(erode(dilate(dark, 0, 1), 29, 0), 31, 1)
        labels[place][~frames.numpy()] = IGNORED
    for word in page.words:
        strokes = Word.of(rgb[word.box.slices]).strokes
        labels[word.box.slices][dilate(strokes.mask, 5).numpy()] = IGNORED
        labels[word.box.slices][dilate(strokes.mask, 1).numpy()] = 255
        words.append(
            _as_bytes((strokes.absorption * (dilate(strokes.mask, 2) & strokes.clear)).permute(1, 2, 0).numpy())
        )
    flat = _flat(rgb)
    return np.dstack([flat, cv2.resize(labels, flat.shape[1::-1], interpolation=cv2.INTER_NEAREST)]), words


def _generated_word(rng: np.random.Generator) -> np.ndarray:
    alphabet = list(GLYPHS)[-10:] if rng.random() < 0.3 else list(GLYPHS)[:26]
    text, writer = "".join(rng.choice(alphabet, rng.integers(1, 7))), Writer.numbered(int(rng.integers(100, 1000)))
    cover, thickness = write_word(text, writer, rng.uniform(5, 10), rng.uniform(2.5, 7), rng)
    return _as_bytes(np.repeat(cv2.GaussianBlur(cover * (1 - np.exp(-2 * thickness)), (0, 0), 0.6)[..., None], 3, 2))


def cached_forms() -> np.ndarray:
    return cached_array(("forms", FORMS, FORM_SIZE), lambda: np.stack([_form(number) for number in range(FORMS)]))


class Tiles:
    """Pages are taken to be about 300 dpi."""

    def __init__(self, pages: Sequence[LabelledPage]) -> None:
        real = [_real_page(page) for page in pages]
        rng = np.random.default_rng(0)
        self.pages, self.forms = [page for page, _ in real], cached_forms()
        self.words = [word for _, words in real for word in words] + [
            _generated_word(rng) for _ in range(GENERATED_WORDS)
        ]
        scraps = (cv2.GaussianBlur(printed_scrap(rng), (0, 0), 0.6) for _ in range(PRINTED_SCRAPS))
        self.scraps = [_as_bytes(np.repeat(0.9 * scrap[..., None], 3, 2)) for scrap in scraps]
        # Rare papers are drawn more often than their share.
        counts = np.array([sum(other.paper == page.paper for other in pages) for page in pages]) ** -0.7
        self.odds = counts / counts.sum()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Absorption ``[count, 3, TILE, TILE]``, and labels that are 0, 1 or, where unknown, between."""
        tiles, labels = zip(*(self._tile(rng) for _ in range(count)), strict=True)
        return torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2), torch.from_numpy(np.stack(labels))

    def _tile(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        is_real = rng.random() < 0.45
        source = self.pages[rng.choice(len(self.pages), p=self.odds)] if is_real else self.forms[rng.integers(FORMS)]
        scale, angle = np.exp(rng.uniform(-0.45, 0.55)), rng.normal(0, 3)
        views = [_view(source, scale, angle, rng) for _ in range(2)]
        view = max(views, key=lambda each: (each[::2, ::2, 1] > 0.4).sum())
        light, label = 1 - view[..., :3], view[..., 3] if is_real else np.zeros((TILE, TILE), np.float32)
        if rng.random() < 0.2:  # show-through
            back = cv2.GaussianBlur(self._word(scale, angle, rng)[:, ::-1], (0, 0), rng.uniform(0.6, 1.5))
            light = light * (1 - rng.uniform(0.1, 0.3) * back)
        if rng.random() < 0.6:  # placed and coloured like the words, so that only its shape tells it from them
            scrap = self.scraps[rng.integers(PRINTED_SCRAPS)]
            light = light * (1 - _placed(scrap, scale, angle, rng))
        for _ in range(rng.choice(4, p=(0.5, 0.4, 0.1, 0) if is_real else (0.25, 0.35, 0.25, 0.15))):
            word = self._word(scale, angle, rng)
            light, label = light * (1 - word), np.where(_deepest(word) > 0.1, np.float32(1), label)
        tile = 1 - light
        if (colours := rng.random()) < 0.35:
            tile = tile @ np.full((3, 3), 1 / 3, np.float32) if colours < 0.15 else tile[..., rng.permutation(3)]
        if rng.random() < 0.3:
            tile = cv2.GaussianBlur(tile, (0, 0), rng.uniform(0.4, 0.9))
        tile = tile * np.float32(rng.uniform(0.6, 1.15)) + np.float32(rng.uniform(0, 0.04))
        tile = tile + rng.standard_normal((TILE, TILE, 1), np.float32) * np.float32(rng.uniform(0, 0.025))
        turns = int(rng.integers(4)) if rng.random() < 0.15 else 0
        return np.rot90(tile, turns), np.rot90(label, turns)

    def _word(self, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
        word = self.words[rng.integers(len(self.words))]
        if rng.random() < 0.3:  # a lone letter or digit, cut where the word is thinnest
            gaps = np.flatnonzero(_deepest(word).max(0) < 40)
            ends = gaps[gaps > (start := rng.choice(gaps) if len(gaps) else 0) + 15]
            word = word[:, start : ends[0]] if len(ends) else word
        if rng.random() < 0.3:  # a felt tip, or a broad nib
            word = cv2.dilate(word, np.ones(rng.integers(1, 6, 2), np.uint8))
        return _placed(word, scale, angle + rng.normal(0, 6), rng)


def _placed(word: np.ndarray, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    size = 0.5 * scale * np.exp(rng.uniform(-0.35, 0.35))
    word = _view(cv2.blur(word, (2, 2)), size, angle, rng, spill=0.4 * TILE)
    if rng.random() < 0.6:
        colour = rng.permutation([1, rng.uniform(0.3, 1), rng.uniform(0.1, 0.7)]) if rng.random() < 0.5 else np.ones(3)
        word = _deepest(word)[..., None] * (colour * rng.uniform(0.7, 1.15)).astype(np.float32)
    return word.clip(0, 1)


def _view(image: np.ndarray, scale: float, angle: float, rng: np.random.Generator, spill: float = 0) -> np.ndarray:
    """A tile around a random point of ``image``."""
    centre = rng.uniform(0, image.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, float(scale))
    matrix[:, 2] = matrix[:, 2] + TILE / 2 - centre + rng.uniform(-spill, spill, 2)
    return cv2.warpAffine(image, matrix, (TILE, TILE)).astype(np.float32) / 255

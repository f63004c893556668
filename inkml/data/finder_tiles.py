"""Training tiles for the handwriting finder: real pages and generated forms, with real words written over them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch

from inkml.data.cache import cached_array
from inkml.data.finder_labels import PRINT, WRITING, FinderPage, flat
from inkml.data.finder_mistakes import Mistake
from inkml.data.synthetic.degrade import as_bytes, jpeg
from inkml.data.synthetic.forms import lone_stamp, printed_scrap, random_form
from inkml.data.synthetic.handwriting import Writer, write_word
from inkml.data.synthetic.scripts import ALPHABETS, digit

TILE, CELL = 128, 16
HARD_SHARE = 0.15
FORM_SIZE = (640, 896)
WORDS_PER_FORM, SCRAPS_PER_FORM, STAMPS_PER_FORM = 1.8, 8, 1.2
STAMP_REACH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
# In absorption.
STAMP_COLOURS = np.array([(1, 0.9, 0.35), (0.75, 1, 0.4), (0.2, 1, 0.9), (1, 0.45, 0.7), (1, 1, 1)])
HIGHLIGHTERS = np.array([(0, 0.05, 0.8), (0.5, 0.05, 0.6), (0, 0.55, 0.25), (0, 0.3, 0.75), (0.55, 0.15, 0)])
FULL_DEPTH = 200  # of a word's ink, before it is made paler


def _in_black(cover: np.ndarray) -> np.ndarray:
    return as_bytes(np.repeat(255 * cv2.GaussianBlur(cover, (0, 0), 0.6)[..., None], 3, 2))


def _form(number: int) -> np.ndarray:
    light = random_form(*FORM_SIZE, np.random.default_rng([3, number]))
    return flat(255 * cv2.GaussianBlur(light, (0, 0), 0.7))


def _stamp(number: int) -> np.ndarray:
    stamp = _in_black(lone_stamp(np.random.default_rng([4, number])))
    return cv2.resize(stamp, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _with_places(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With ``[places, 2]`` x and y of the cells that hold a mark.

    Those with handwriting are listed twice, and the hardest, with dark print close to handwriting, four times.
    """
    marks = [image[..., 1] > 80]
    if image.shape[2] > 3:
        writing, printed = image[..., 3] == WRITING, (image[..., 3] == PRINT) & (image[..., 1] > 150)
        letters = cv2.erode(printed.view(np.uint8), np.ones((2, 2))) > 0
        marks += [writing, *[letters & (cv2.dilate(writing.view(np.uint8), np.ones((CELL, 3 * CELL))) > 0)] * 3]
    cells = (cv2.dilate(each.astype(np.uint8), np.ones((CELL, CELL)))[::CELL, ::CELL] for each in marks)
    middle = np.array(image.shape[1::-1]) // 2
    return image, np.concatenate([[middle], *(CELL * np.argwhere(each.T) for each in cells)])


def _generated_word(rng: np.random.Generator) -> np.ndarray:
    alphabet = ALPHABETS[rng.integers(len(ALPHABETS))]
    text = [alphabet(rng) for _ in range(rng.integers(1, 7))]
    writer, nib = Writer.numbered(int(rng.integers(100, 1000))), rng.uniform(2.2, 6.5)
    unit = rng.uniform(10, 30) if len(text) < 4 and rng.random() < 0.3 else rng.uniform(5, 10)
    spaced = alphabet is digit and rng.random() < 0.5  # as in a row of boxes, where digits pass for a serial number
    parts = [write_word(part, writer, unit, nib, rng) for part in ([[each] for each in text] if spaced else [text])]
    gap = ((0, 0), (0, int(spaced * rng.uniform(1, 4) * unit)))
    word = _in_black(np.hstack([np.pad(cover * (1 - np.exp(-2 * thickness)), gap) for cover, thickness in parts]))
    # No hand keeps to one size and one baseline.
    size = word.shape[1::-1]
    drift = cv2.resize(rng.normal(0, 0.3 * unit, (3, 2 + len(text), 2)), size, interpolation=cv2.INTER_CUBIC)
    grid = np.stack(np.meshgrid(*map(np.arange, size)), 2)
    return cv2.remap(word, (grid + drift).astype(np.float32), None, cv2.INTER_LINEAR)


def _at_full_depth(word: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(word, alpha=max(1, FULL_DEPTH / max(40, int(word.max()))))


class Generated:
    """Forms, stamps, scraps of print and words that need no real page."""

    def __init__(self, forms: int) -> None:
        stamps, rng = round(STAMPS_PER_FORM * forms), np.random.default_rng(0)
        pages = cached_array(("forms", 2, forms, FORM_SIZE), lambda: np.stack([_form(n) for n in range(forms)]))
        marks = cached_array(("stamps", stamps), lambda: np.stack([_stamp(n) for n in range(stamps)]))
        self.forms, self.stamps = [*map(_with_places, pages)], [*map(_with_places, marks)]
        self.words = [_generated_word(rng) for _ in range(round(WORDS_PER_FORM * forms))]
        self.scraps = [_in_black(0.9 * printed_scrap(rng)) for _ in range(SCRAPS_PER_FORM * forms)]


class Tiles:
    """``mistakes`` are the pages and places that `HARD_SHARE` of the tiles show."""

    def __init__(self, pages: Sequence[FinderPage], generated: Generated, mistakes: Sequence[Mistake] = ()) -> None:
        self.mistakes = mistakes
        self.generated, self.pages = generated, [_with_places(page.pixels) for page in pages]
        self.hands = [[_at_full_depth(word) for word in page.words] for page in pages]
        # Rare papers are drawn more often than their share. A lone line is a poor background, but good ink.
        counts = Counter(page.paper for page in pages)
        odds = np.array([counts[page.paper] for page in pages]) ** -0.7
        self.page_odds = np.cumsum(odds * [min(1, len(page.pixels) / (4 * TILE)) for page in pages])
        self.hand_odds = np.cumsum(odds * [bool(page.words) for page in pages])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Absorption ``[count, 3, TILE, TILE]``, and labels ``[count, 2, TILE, TILE]``: handwriting, near a stamp.

        A label is 0, 1 or, where unknown, between.
        """
        tiles, labels = zip(*(self._tile(rng) for _ in range(count)), strict=True)
        return torch.from_numpy(np.stack(tiles)), torch.from_numpy(np.stack(labels))

    def _tile(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        kind = rng.choice(("real", "form", "dense"), p=(0.43, 0.42, 0.15))
        source, places = self.pages[_pick(self.page_odds, rng)] if kind == "real" else _any(self.generated.forms, rng)
        scale, angle = np.exp(rng.uniform(-0.55, 0.6)), rng.normal(0, 3 if rng.random() < 0.8 else 10)
        place = _any(places, rng)
        if self.mistakes and rng.random() < HARD_SHARE:
            kind, scale, (source, place) = "real", scale**0.5, _any(self.mistakes, rng)
        view = _view(source, place, scale, angle, rng)
        light, label = 1 - view[:3], view[3] if kind == "real" else np.zeros((TILE, TILE), np.float32)
        if kind == "dense":
            light = np.ones_like(light) if rng.random() < 0.6 else light
            light = light * _ruled(angle, rng) if rng.random() < 0.5 else light
        if rng.random() < (0.4 if kind == "dense" else 0.2):
            back = self._lines(angle, rng) if rng.random() < 0.4 else self._word(scale, angle, rng)
            light *= 1 - _showing_through(back, rng)
        for _ in range(rng.choice(3, p=(0.8, 0.2, 0) if kind == "dense" else (0.4, 0.42, 0.18))):
            scrap = _placed(_any(self.generated.scraps, rng), scale, angle, rng)  # like the words: only shape tells
            light, label = light * (1 - scrap), label * (scrap.max(0) < 0.3)
        near_stamp = np.zeros_like(label)
        if rng.random() < 0.19:  # across whatever is written
            colour = (rng.choice(STAMP_COLOURS) + rng.normal(0, 0.1, 3)).clip(0, 1).astype(np.float32)
            stamp, places = _any(self.generated.stamps, rng)
            stamp = _view(stamp, _any(places, rng), scale, rng.normal(0, 20), rng) * colour[:, None, None]
            light, label = light * (1 - stamp), label * (stamp.max(0) < 0.2)
            near_stamp = cv2.dilate((stamp.max(0) > 0.1).astype(np.float32), STAMP_REACH)
        count = rng.choice(4, p=(0.3, 0.35, 0.25, 0.1) if kind == "form" else (0.6, 0.33, 0.07, 0))
        words = [self._word(scale, angle, rng) for _ in range(count)]
        if kind != "dense" and rng.random() < 0.25:
            sign, word = self._after_print(scale, angle, rng)
            light, label, words = light * (1 - sign), label * (sign.max(0) < 0.3), [word, *words[1:]]
        for word in [self._lines(angle, rng), *words] if kind == "dense" else words:
            # Where a stroke crosses print, its colour is no evidence.
            label = np.maximum(label, (word.max(0) > 0.1) & (light.mean(0) > 0.55))
            light *= 1 - (_in_pencil(word, rng) if rng.random() < 0.15 else word)
        if rng.random() < 0.06:
            light *= _highlighted(angle, rng)
        return _turned(_captured(1 - light, rng), np.stack([label, near_stamp]), rng)

    def _hand(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The words of one real page, or generated ones."""
        is_generated = rng.random() < 0.27 or not self.hand_odds[-1]
        return self.generated.words if is_generated else self.hands[_pick(self.hand_odds, rng)]

    def _word(self, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
        word = _part(_any(self._hand(rng), rng), 15 if rng.random() < 0.35 else int(rng.integers(60, 400)), rng)
        if rng.random() < 0.2:  # a large hand with a fine pen
            return _thinned(_placed(word, scale * rng.uniform(1.5, 4), angle + rng.normal(0, 10), rng), rng)
        if rng.random() < 0.08:  # a marker
            nib = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, rng.integers(3, 8, 2).tolist())
            word = cv2.convertScaleAbs(cv2.dilate(np.pad(word, ((4, 4), (4, 4), (0, 0))), nib), alpha=1.2)
            return _placed(word, scale * rng.uniform(1.1, 2), angle + rng.normal(0, 6), rng)
        return _placed(_with_nib(word, _nib(rng)), scale, angle + rng.normal(0, 6), rng)

    def _after_print(self, scale: float, angle: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A printed sign or label, and a word that follows closely on its line, as an amount follows its currency."""
        word, scrap = _part(_any(self._hand(rng), rng), 200, rng), _any(self.generated.scraps, rng)[..., :1]
        height, start = max(len(word), len(scrap)) + 20, scrap.shape[1] + int(rng.integers(-4, 25))
        line = np.zeros((height, start + word.shape[1] + 4, 4), np.uint8)
        for part, left, channels in ((word, start, np.s_[:3]), (scrap, 0, np.s_[3:])):
            top = (height - len(part)) // 2 + int(rng.integers(-8, 9))
            line[top : top + len(part), left : left + part.shape[1], channels] = part
        view = _view(cv2.blur(line, (2, 2)), np.array([start, height / 2]), 0.5 * scale, angle, rng, spread=0.3)
        word = _in_any_colour(view[:3], rng) if rng.random() < 0.5 else view[:3]
        return _in_any_colour(view[3:], rng).clip(0, 1), word.clip(0, 1)

    def _lines(self, angle: float, rng: np.random.Generator) -> np.ndarray:
        """A tile full of one hand's lines, which may touch."""
        hand, nib, size = self._hand(rng), _nib(rng), np.exp(rng.uniform(-1.4, -0.3))
        side = round(1.25 * TILE / size)
        sheet, top = np.zeros((side, side, 3), np.uint8), -int(rng.integers(50))
        while top < side:
            left, heights = -int(rng.integers(60)), list[int]()
            while left < side:
                word = _part(_any(hand, rng), side, rng)
                place = sheet[max(top, 0) : max(top + len(word), 0), max(left, 0) : max(left + word.shape[1], 0)]
                np.maximum(place, word[max(-top, 0) :, max(-left, 0) :][: len(place), : place.shape[1]], out=place)
                left, heights = left + word.shape[1] + int(rng.integers(10, 50)), [*heights, len(word)]
            top += max(30, round(np.mean(heights) * rng.uniform(0.65, 1.2)))
        small = cv2.resize(_with_nib(sheet, nib), None, fx=size, fy=size, interpolation=cv2.INTER_AREA)
        lines = _view(small, np.array(small.shape[:2]) / 2, 1, angle, rng, spread=0.05)
        return (_in_any_colour(lines, rng) if rng.random() < 0.7 else lines).clip(0, 1)


def _any(items: Sequence[Any] | np.ndarray, rng: np.random.Generator) -> Any:
    return items[int(rng.integers(len(items)))]


def _pick(running_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(running_odds, rng.uniform(0, running_odds[-1]), "right"))


def _part(word: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """At least ``width`` columns where the word has them, cut at gaps. A narrow part is a lone letter or digit."""
    if word.shape[1] <= width:
        return word
    inked = word[..., 1].max(0) >= 40
    starts = np.flatnonzero((inked & ~np.append(False, inked[:-1]))[: word.shape[1] - width])
    start = max(0, _any(starts, rng) - 1) if len(starts) else 0
    ends = np.flatnonzero(~inked[start + width :])
    return word[:, start : start + width + ends[0] if len(ends) else None]


def _nib(rng: np.random.Generator) -> tuple[int, int]:
    """Rows and columns that strokes gain, as with a felt tip or a broad nib, or lose, as with a fine pen."""
    return ((0, 0), (-1, -1), tuple(rng.integers(5, size=2)))[rng.choice(3, p=(0.55, 0.18, 0.27))]


def _with_nib(word: np.ndarray, nib: tuple[int, int]) -> np.ndarray:
    if nib[0] < 0:
        return _at_full_depth(cv2.erode(word, np.ones((2, 2), np.uint8)))
    return cv2.dilate(word, np.ones((nib[0] + 1, nib[1] + 1), np.uint8)) if any(nib) else word


def _in_any_colour(absorption: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    colour = rng.permutation([1, rng.uniform(0.3, 1), rng.uniform(0.1, 0.7)]) if rng.random() < 0.5 else np.ones(3)
    return absorption.max(0) * (colour * rng.uniform(0.8, 1.15)).astype(np.float32)[:, None, None]


def _in_pencil(word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Or in a pen that is running dry."""
    grain = 1 + rng.uniform(0, 0.8) * (rng.random((TILE, TILE), np.float32) - 0.5)
    return (word.max(0, keepdims=True) if rng.random() < 0.5 else word) * grain * rng.uniform(0.45, 0.7)


def _showing_through(back: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Writing on the other side of the sheet: mirrored, soft, and in blotches where the ink soaked in."""
    soft = cv2.GaussianBlur(back.max(0)[:, ::-1], (0, 0), rng.uniform(0.6, 1.5))
    blotches = cv2.resize(rng.random((TILE // 4, TILE // 4), np.float32), (TILE, TILE)) - 0.5
    return rng.uniform(0.1, 0.4) * soft * (1 + rng.uniform(0, 2) * blotches)


def _across(angle: float) -> np.ndarray:
    """``[TILE, TILE]``: the distance across lines that slope by ``angle`` degrees."""
    y, x = np.ogrid[:TILE, :TILE]
    return (y * np.cos(np.radians(angle)) + x * np.sin(np.radians(angle))).astype(np.float32)


def _ruled(angle: float, rng: np.random.Generator) -> np.ndarray:
    """The light from ruled or squared paper."""
    pitch, width = rng.uniform(14, 60), rng.uniform(0.8, 1.7)
    turns = (0, 90) if rng.random() < 0.4 else (0,)
    lines = [(width - abs((_across(angle + turn) + rng.uniform(0, 60)) % pitch - 2)).clip(0, 1) for turn in turns]
    return 1 - rng.uniform(0.15, 0.75) * _in_any_colour(np.stack(lines), rng)


def _highlighted(angle: float, rng: np.random.Generator) -> np.ndarray:
    """The light through a highlighter's band."""
    band = (rng.uniform(5, 16) - abs(_across(angle + rng.normal(0, 2)) - rng.uniform(10, TILE - 10))).clip(0, 1)
    band *= abs(np.arange(TILE) - rng.uniform(0, TILE)) < rng.uniform(30, TILE)
    return 1 - band * (rng.choice(HIGHLIGHTERS) * rng.uniform(0.5, 1)).astype(np.float32)[:, None, None]


def _captured(tile: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Through another scanner or phone."""
    if (colours := rng.random()) < 0.25:
        tile = _in_any_colour(tile, rng)
    elif colours < 0.4:
        tile = tile[rng.permutation(3)]
    if (focus := rng.random()) < 0.45:
        soft = np.stack([cv2.GaussianBlur(each, (0, 0), 0.4 + 1.3 * focus) for each in tile])
        tile = soft if rng.random() < 0.7 else (2 * tile - soft).clip(0, 1)
    tile = tile * (rng.uniform(0.7, 1.2) if rng.random() < 0.85 else rng.uniform(0.4, 0.7))
    if rng.random() < 0.15:
        rgb = jpeg(255 * (1 - tile.transpose(1, 2, 0)), int(rng.integers(55, 95)))
        tile = 1 - rgb.transpose(2, 0, 1).astype(np.float32) / 255
    return tile + ((rng.random((TILE, TILE), np.float32) - 0.5) * rng.uniform(0, 0.08) + rng.uniform(0, 0.05))


def _turned(tile: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A page may come in mirrored, upside down or on its side."""
    flips = ((), (1,), (2,), (1, 2))[rng.choice(4, p=(0.4, 0.15, 0.2, 0.25))]
    turns = int(rng.random() < 0.12)
    return np.rot90(np.flip(tile, flips), turns, (1, 2)), np.rot90(np.flip(labels, flips), turns, (1, 2))


def _placed(word: np.ndarray, scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    size = 0.5 * scale * np.exp(rng.uniform(-0.35, 0.35))
    smooth = cv2.blur(word, (max(2, round(1 / size)),) * 2)
    word = _view(smooth, rng.uniform(0, word.shape[1::-1]), size, angle, rng)
    return (_in_any_colour(word, rng) if rng.random() < 0.6 else word).clip(0, 1)


def _thinned(word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the middle of each stroke, at its full depth."""
    depth = word.max(0)
    inside = cv2.distanceTransform((depth > 0.45 * depth.max()).astype(np.uint8), cv2.DIST_L2, 3)
    inside = cv2.GaussianBlur(inside, (0, 0), 1.0)
    return word * (inside - cv2.dilate(inside, np.ones((7, 7))) + rng.uniform(0.8, 1.6)).clip(0, 1) * (inside > 0.5)


def _view(
    image: np.ndarray, centre: np.ndarray, scale: float, angle: float, rng: np.random.Generator, spread: float = 0.4
) -> np.ndarray:
    """A ``[channels, TILE, TILE]`` tile that holds the point ``centre`` of ``image``."""
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, float(scale))
    matrix[:, 2] = matrix[:, 2] + TILE * (0.5 + rng.uniform(-spread, spread, 2)) - centre
    return np.stack(cv2.split(cv2.warpAffine(image, matrix, (TILE, TILE)))) * np.float32(1 / 255)

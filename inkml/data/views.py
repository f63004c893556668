"""The encoder's training input: each group of words as scanned, and as other scanners might have seen it."""

from typing import NamedTuple

import numpy as np

from inkml.data.cache import Arrays, cached_files, opened
from inkml.data.descriptions import as_word, scaled_alike
from inkml.data.synthetic.degrade import random_capture
from inkml.data.word_set import WordSet
from inkml.features.word import Word
from inkml.models.ink_encoder import InkEncoder
from inkml.scans.capture import MIN_INK_PIXELS

NARROWEST_PART = 35
PART_SHARE = 0.7
INK_LEVEL = 0.7  # of the paper's


class Views(NamedTuple):
    """One group's, on disk. View 0 is the scan itself.

    Every third view has mostly parts of words, as small as the digits and letters that a page is split into.
    """

    file: str
    views: int
    samples: int

    def read(self, view: int, first: int, samples: int) -> tuple[np.ndarray, np.ndarray]:
        """A run of each word's samples, ``[words, samples, FEATURES]``, and the words' pixel counts."""
        with opened(self.file) as file:
            features = file.get_slice(f"features{view}")[first : first + samples]
            return features.swapaxes(0, 1), file.get_tensor(f"pixels{view}")


def cached_views(words: WordSet, groups: np.ndarray, views: int, samples: int) -> list[Views]:
    hashes = [words.group_hashes[at] for at in groups]
    files = cached_files(
        [("captures", own, views, samples) for own in hashes],
        _describe_views,
        lambda at: (*words.pixels_of(groups[at]), int(hashes[at][:16], 16), views, samples),
        "augmenting",
    )
    return [Views(file, views, samples) for file in files]


def _describe_views(crops: list, allowed: list, seed: int, views: int, samples: int) -> Arrays:
    originals, arrays = scaled_alike(list(map(as_word, crops, allowed, strict=True))), {}
    for view in range(views):
        seen, rng = originals, np.random.default_rng([view, seed])
        if view and view % 9 != 3:
            capture = random_capture(rng)
            seen = [as_word(capture(word.pixels), word.pieces) for word in seen]
        if view and view % 3 == 0:
            seen = [_random_part(word, rng) if rng.random() < PART_SHARE else word for word in seen]
        described = InkEncoder.describe(seen)
        # Samples first, so that a step reads one run of bytes.
        arrays[f"features{view}"] = described.features[:, :samples].half().numpy().swapaxes(0, 1).copy()
        arrays[f"pixels{view}"] = described.pixels.numpy()
    return arrays


def _random_part(word: Word, rng: np.random.Generator) -> Word:
    """Some of its columns. The crop stays whole, so the part keeps the word's paper."""
    width = word.pixels.shape[1]
    if width <= 2 * NARROWEST_PART:
        return word
    span = int(np.exp(rng.uniform(np.log(NARROWEST_PART), np.log(width))))
    left, chosen = int(rng.integers(width - span + 1)), np.zeros(word.pixels.shape[:2], bool)
    chosen[:, left : left + span] = True if word.pieces is None else word.pieces[:, left : left + span]
    green = word.pixels[..., 1]
    has_ink = (green[chosen] < INK_LEVEL * np.median(green[::4, ::4])).sum() >= MIN_INK_PIXELS
    return Word.of(word.pixels, allowed=chosen) if has_ink else word

"""A word set as a model's input, cached on disk."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from inkml.data.cache import cached_array
from inkml.data.synthetic.degrade import DEGRADATIONS, random_capture
from inkml.data.word_set import WordSet
from inkml.features.measure import measure
from inkml.features.word import Word, halvings
from inkml.models.pair_model import Descriptions, PairModel
from inkml.scans.capture import MIN_INK_PIXELS

NARROWEST_PART = 35


def _cached(key: tuple, make: Callable[[], list[torch.Tensor]], count: int) -> list[torch.Tensor]:
    once = cache(make)
    return [torch.from_numpy(cached_array((*key, n), lambda n=n: once()[n].numpy())) for n in range(count)]  # type: ignore[misc]


def describe_pairs(
    words: WordSet, model: type[PairModel], degradation: str | None = None
) -> tuple[Descriptions, torch.Tensor]:
    """Descriptions as a scan would make them, and `WordSet.pairs` as rows of them."""

    def make() -> list[torch.Tensor]:
        change = DEGRADATIONS[degradation] if degradation else np.asarray
        features, pixels, rows, count = [], [], [], 0
        for group in words.groups:
            pairs = torch.combinations(torch.arange(len(group)))
            described, pairs = model.describe_pairs([Word.of(change(words.crops[at])) for at in group], pairs)
            features.append(described.features)
            pixels.append(described.pixels)
            rows.append(pairs + count)
            count += len(described.pixels)
        return [torch.cat(features), torch.cat(pixels), torch.cat(rows)]

    if model.__module__.startswith("inkml."):
        features, pixels, rows = _cached(("pairs", words.hashes, model.architecture, degradation), make, 3)
    else:  # users' models are edited without notice
        features, pixels, rows = make()
    return Descriptions(features, pixels), rows


def _random_part(word: Word, rng: np.random.Generator) -> Word:
    height, width = word.pixels.shape[:2]
    if width <= 2 * NARROWEST_PART:
        return word
    span = int(np.exp(rng.uniform(np.log(NARROWEST_PART), np.log(width))))
    left, columns = int(rng.integers(width - span + 1)), np.broadcast_to(np.arange(width), (height, width))
    part = word.part((columns >= left) & (columns < left + span))
    return part if part.ink_pixels >= MIN_INK_PIXELS else word


def describe_view(words: WordSet, model: type[PairModel], view: int) -> Descriptions:
    """One row a word. View 0 is the scan itself; in the others each group has its own `random_capture`.

    Every third view has mostly parts of words, as small as the digits and letters that a page is split into.
    """

    def make() -> list[torch.Tensor]:
        parts = []
        for number, group in enumerate(words.groups):
            originals = [Word.of(words.crops[at]) for at in group]
            times = int(halvings(measure(originals).width.median()))
            seen = [word.halved(times) for word in originals]
            rng = np.random.default_rng([view, number])
            if view and view % 9 != 3:
                capture = random_capture(rng)
                seen = [Word.of(capture(word.pixels)) for word in seen]
            if view and view % 3 == 0:
                seen = [_random_part(word, rng) if rng.random() < 0.7 else word for word in seen]
            parts.append(model.describe(seen))
        order = torch.from_numpy(np.concatenate(words.groups))
        joined = Descriptions.joined(parts)
        return [each.new_zeros(len(words), *each.shape[1:]).index_copy_(0, order, each) for each in joined]

    return Descriptions(*_cached(("view", words.hashes, model.architecture, view), make, 2))

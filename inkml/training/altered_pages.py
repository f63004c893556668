"""Pages with and without an addition, made from real pages by moving sums about. No pixel is filtered again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from inkml.data.measured_pages import UNKNOWN
from inkml.features.tiles import ranges
from inkml.scans.boundaries import LINK, Boundaries, is_reliable
from inkml.scans.describe import Description
from inkml.writing.layout import span_sums

PURE = 0.75  # of a span's ink, in one pen
ADDED = "added"


@dataclass(frozen=True)
class PennedPage:
    """A described page with each piece's pen, as in `MeasuredPage`."""

    page: Description
    pen: np.ndarray
    main_pen: str

    def only(self, kept: np.ndarray) -> PennedPage:
        page, words = self.page, np.unique(self.page.layout.word[kept])
        assert page.sums is not None
        pieces = page.ink[kept], page.colour_moments[kept], page.sums[np.flatnonzero(kept)]
        return PennedPage(
            Description(page.layout.only(kept), *pieces, page.width[words], page.paper[words], ()),
            self.pen[kept],
            self.main_pen,
        )

    def truth(self, boundaries: Boundaries) -> np.ndarray:
        """For each boundary: 1 if the pen changes, 0 if it does not, and -1 if that is unclear."""
        names, pen = np.unique(self.pen, return_inverse=True)
        ink = span_sums(np.eye(len(names))[pen] * self.page.ink[:, None], boundaries.spans)[boundaries.pairs]
        purity, main = (ink.max(-1) / ink.sum(-1)).min(1), ink.argmax(-1)
        differ, unknown = main[:, 0] != main[:, 1], np.char.startswith(names, UNKNOWN)[main].any(1)
        unclear = np.where(differ, purity < PURE, purity < 0.99) | (unknown & (boundaries.kind == LINK))
        return np.where(unclear, -1, differ)


def variants(
    host: PennedPage, donors: Sequence[PennedPage], count: int, rng: np.random.Generator
) -> Iterator[PennedPage]:
    """First the page in its main pen alone. Then ``count`` with an addition: its own, or one from the ``donors``."""
    is_added = (host.pen != host.main_pen) & ~np.char.startswith(host.pen, UNKNOWN)
    yield (clean := host.only(~is_added))
    word = host.page.layout.word
    own = rng.permutation(np.unique(word[is_added]))[: 2 * count // 3]
    yield from [host] * (2 if len(own) else 0)
    yield from (host.only(~is_added | (word == each)) for each in own)
    for _ in range(count - len(own) - 2 * bool(len(own)) if donors else 0):
        if altered := _with_addition(_some_lines(clean, rng), donors[int(rng.integers(len(donors)))], rng):
            yield altered


def _some_lines(page: PennedPage, rng: np.random.Generator) -> PennedPage:
    line = page.page.layout.line[page.page.layout.word]
    kept = np.abs(line - rng.choice(line)) <= rng.choice([0, 1, 3, 8])
    return page if np.char.startswith(page.pen, UNKNOWN).any() else page.only(kept)


def _with_addition(host: PennedPage, donor: PennedPage, rng: np.random.Generator) -> PennedPage | None:
    """A word, a part of one, several words or a line gets the donor's ink, and keeps its shape and size."""
    layout, page, source = host.page.layout, host.page, donor.page
    words = np.flatnonzero(is_reliable(page, layout.words) & (host.pen[layout.words[:, 0]] == host.main_pen))
    usable = is_reliable(source, source.layout.words)[source.layout.word] & (source.ink > 0)
    supply = np.flatnonzero(usable & (donor.pen == donor.main_pen))
    if not len(words) or not len(supply):
        return None
    chosen, kind = rng.choice(words), rng.random()
    first, stop = layout.words[chosen]
    if kind < 0.2:
        line = words[layout.line[words] == layout.line[chosen]]
        centres = layout.extents_of(layout.words[line]).sum(1)
        line = line if kind < 0.07 else line[centres <= centres[line == chosen]]
        pieces = ranges(layout.words[line, 0], np.diff(layout.words[line])[:, 0])
    elif kind < 0.35 and len(words) > 5:
        some = np.sort(rng.choice(words, rng.integers(2, len(words) // 2), replace=False))
        pieces = ranges(layout.words[some, 0], np.diff(layout.words[some])[:, 0])
    elif kind < 0.6 or stop - first > 7:  # words that stand close are found as one
        length = rng.integers(1, max(2, min(5, stop - first)))
        start = rng.choice([first, stop - length, rng.integers(first, stop - length + 1)])
        pieces = np.arange(start, start + length)
    else:
        pieces = np.arange(first, stop)
    # A run of the donor's pieces with as much ink, so that a small addition is as noisy as a real one.
    supply = np.roll(supply, -rng.integers(len(supply)))
    amounts, needed = source.ink[supply], page.ink[pieces].clip(1)
    ends, wanted = amounts.cumsum(), needed.cumsum() * min(1, amounts.sum() / needed.sum())
    overlap = np.minimum(wanted[:, None], ends) - np.maximum(np.append(0, wanted[:-1])[:, None], ends - amounts)
    mixing = overlap.clip(0) * (needed / overlap.clip(0).sum(1))[:, None] / amounts
    assert page.sums is not None and source.sums is not None
    colour, sums, pen = page.colour_moments.copy(), page.sums.clone(), host.pen.astype(object)
    colour[pieces], pen[pieces] = mixing @ source.colour_moments[supply], ADDED + host.main_pen
    sums[pieces] = (sums.new_tensor(mixing) @ source.sums[supply].flatten(1)).unflatten(1, sums.shape[1:])
    return PennedPage(replace(page, colour_moments=colour, sums=sums), pen.astype(str), host.main_pen)

"""The places on a page where the ink may change: between neighbours in a line, inside a word, and between lines."""

from dataclasses import dataclass

import numpy as np

from inkml.features.tiles import ranges
from inkml.scans.capture import MIN_INK_PIXELS
from inkml.scans.describe import Description
from inkml.scans.spread import for_ink, page_spread, squared_lengths, steps_between
from inkml.writing.layout import ACROSS, ACROSS_SQUARED, CLUTTER, SIZE, STAMPED, span_sums

NEIGHBOURS, CUT, LINK = range(3)
MOST_STAMPED = 0.2  # of a word that can count as an ink of its own
LOWEST_CHARACTER = 0.4  # of the usual word's spread across its line
CUTS_A_WORD, MOST_CUTS = 3, 40


@dataclass(frozen=True)
class Boundaries:
    spans: np.ndarray  # every word, and then the sides of the cuts
    is_reliable: np.ndarray  # for each span: it may count as an ink of its own
    pairs: np.ndarray  # [boundaries, 2], as rows of `spans`
    kind: np.ndarray
    spread: np.ndarray  # of one ink's profile on this page


def is_stamped(page: Description) -> np.ndarray:
    moments = span_sums(page.layout.moments, page.layout.words)
    return moments[:, STAMPED] > MOST_STAMPED * moments[:, SIZE]


def relative_heights(page: Description, spans: np.ndarray) -> np.ndarray:
    """Each span's spread across its line, over the usual word's."""
    moments = span_sums(page.layout.moments, np.concatenate([page.layout.words, spans]))
    size, words = moments[:, SIZE].clip(1), len(page.layout.line)
    across = np.sqrt((moments[:, ACROSS_SQUARED] / size - (moments[:, ACROSS] / size) ** 2).clip(1e-2))
    return across[words:] / np.median(across[:words])


def is_reliable(page: Description, spans: np.ndarray) -> np.ndarray:
    """Which spans are surely handwriting, at least a character high, and not a scrap buried in print.

    Dashes and tails are paler than their ink, and print tints what runs through it.
    """
    layout, moments = page.layout, span_sums(page.layout.moments, spans)
    size, word = moments[:, SIZE], layout.word[spans[:, 0]]
    usual = np.median(span_sums(layout.moments[:, SIZE], layout.words))
    is_buried = (moments[:, CLUTTER] > size) & (size < 0.5 * usual)
    is_character = ~is_buried & (relative_heights(page, spans) >= LOWEST_CHARACTER)
    has_own_box = (layout.given >= 0) & (np.bincount(layout.given + 1)[layout.given + 1] == 1)
    is_vouched_for = has_own_box[word] & (spans == layout.words[word]).all(1)
    has_ink = span_sums(page.ink, spans) >= MIN_INK_PIXELS
    return (layout.is_sure & ~is_stamped(page))[word] & has_ink & (is_character | is_vouched_for)


def centres_of(page: Description, spans: np.ndarray) -> np.ndarray:
    """``[spans, 2]``, along the lines and across them."""
    centres = page.layout.extents_of(spans).reshape(-1, 2, 2).mean(1)
    return centres[:, ::-1] if page.layout.detection.sideways else centres


def neighbours_of(page: Description, words: np.ndarray) -> np.ndarray:
    """``[pairs, 2]``: those of ``words`` that follow each other in a line."""
    lines = page.layout.line[words]
    order = np.lexsort((centres_of(page, page.layout.words[words])[:, 0], lines))
    return np.stack([words[order[:-1]], words[order[1:]]], 1)[np.diff(lines[order]) == 0]


def halves_of(page: Description, spans: np.ndarray) -> np.ndarray:
    """``[2 * spans, 2]``: each span cut where that shares its ink most evenly. One half of a lone piece is empty."""
    running, (first, stop) = np.append(0, page.ink.clip(1).cumsum()), spans.T
    middle = np.searchsorted((running[:-1] + running[1:]) / 2, (running[first] + running[stop]) / 2)
    return np.stack([first, middle, middle, stop], 1).reshape(-1, 2)


def steps_on(page: Description, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps in profile between the two halves of each of ``words``, and between neighbours among them."""
    steps = []
    for spans in (halves_of(page, page.layout.words[words]), page.layout.words[neighbours_of(page, words).ravel()]):
        ink = span_sums(page.ink, spans).reshape(-1, 2)
        colour = span_sums(page.colour, spans).reshape(-1, 2, page.colour.shape[1])
        steps.append(steps_between(colour, ink)[ink.min(1) >= MIN_INK_PIXELS])
    return steps[0], steps[1]


def find_boundaries(page: Description, prior: np.ndarray) -> Boundaries:
    """``prior`` is one ink's spread on other pages."""
    layout, reliable = page.layout, is_reliable(page, page.layout.words)
    words = np.flatnonzero(reliable)
    spread = page_spread(*steps_on(page, words), for_ink(prior, page.profile))
    sides, cut = np.unique(_likeliest_cuts(page, words, spread).reshape(-1, 2), axis=0, return_inverse=True)
    kinds = (neighbours_of(page, words), cut.reshape(-1, 2) + len(layout.line), _links(page, words))
    return Boundaries(
        np.concatenate([layout.words, sides]),
        np.append(reliable, np.ones(len(sides), bool)),
        np.concatenate(kinds),
        np.repeat([NEIGHBOURS, CUT, LINK], [len(each) for each in kinds]),
        spread,
    )


def _likeliest_cuts(page: Description, words: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """``[cuts, 2, 2]``: a run of a word's pieces that differs in profile from the rest, and the longer run beside it.

    An added digit stands right against the amount, so it is found as part of the same word.
    """
    first, stop = page.layout.words[words].T
    word, start = np.repeat(words, stop - first), ranges(first, stop - first)
    ends = page.layout.words[word, 1] - start - 1
    word, start, end = np.repeat(word, ends), np.repeat(start, ends), ranges(start + 1, ends)
    first, stop = page.layout.words[word].T
    run, before, after, whole = (
        np.stack(each, 1) for each in ((start, end), (first, start), (end, stop), (first, stop))
    )
    beside = np.where((span_sums(page.ink, before) > span_sums(page.ink, after))[:, None], before, after)
    ink, colour = (
        np.stack([span_sums(each, run), span_sums(each, whole) - span_sums(each, run)], 1)
        for each in (page.ink, page.colour)
    )
    strength = squared_lengths(steps_between(colour, ink), spread)
    order = np.lexsort((-strength, word))
    order = order[(is_reliable(page, run) & is_reliable(page, beside))[order]]
    order = order[np.arange(len(order)) - np.searchsorted(word[order], word[order]) < CUTS_A_WORD]
    return np.stack([run, beside], 1)[order[np.argsort(-strength[order], kind="stable")[:MOST_CUTS]]]


def _largest(page: Description, words: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Of ``words``, the one with most ink in each block."""
    order = words[np.argsort(-span_sums(page.ink, page.layout.words[words]), kind="stable")]
    return order[np.unique(block[order], return_index=True)[1]]


def _links(page: Description, words: np.ndarray) -> np.ndarray:
    """``[links, 2]``, which join the lines. With fields, they join the lines of each, and then every two fields."""
    if (field := page.layout.field) is None:
        return _shortest_tree(page, words)
    largest = _largest(page, words, field)
    trees = [_shortest_tree(page, words[field[words] == number]) for number in field[largest]]
    return np.concatenate([*trees, largest[np.transpose(np.triu_indices(len(largest), 1))]])


def _shortest_tree(page: Description, words: np.ndarray) -> np.ndarray:
    """Prim's, over each line's largest word."""
    ends = _largest(page, words, page.layout.line)
    centres, links = centres_of(page, page.layout.words[ends]), []
    distance, nearest, at = np.full(len(ends), np.inf), np.zeros(len(ends), int), 0
    is_joined = np.zeros(len(ends), bool)
    for _ in range(len(ends) - 1):
        is_joined[at], own = True, np.hypot(*((centres - centres[at]) / (4, 1)).T)
        nearest[own < distance], distance = at, np.minimum(own, distance)
        at = int(np.where(is_joined, np.inf, distance).argmin())
        links.append((ends[nearest[at]], ends[at]))
    return np.array(links, int).reshape(-1, 2)

"""The decision's inputs for what makes one ink look like two."""

import numpy as np

from inkml.features.ink_profile import hue_scatter, overlap
from inkml.scans.boundaries import CUT, LINK, Boundaries, relative_heights
from inkml.scans.describe import Description
from inkml.scans.sides import Sides
from inkml.writing.background import tint_of
from inkml.writing.layout import LOOPS, PROBABILITY, SIZE, Layout, span_extremes, span_sums

FEWEST_BOUNDARIES = 40  # a shorter page has fewer chances of a false alarm, but knows its noise less well
SMOOTH_PAPER = 0.015  # a roughness that does not matter
PATTERN = (0.15, 0.4)  # the range of tint under a word: from ink's rims alone, and on security paper


def writing_inputs(
    page: Description, boundaries: Boundaries, sides: Sides, factor: np.ndarray
) -> dict[str, np.ndarray]:
    """Small, doubtful, crossed or struck-out writing, and many chances on a long page."""
    layout, spans, pairs = page.layout, boundaries.spans, sides.pairs
    moments, colour = span_sums(layout.moments, spans), span_sums(page.colour, spans)
    size = moments[:, SIZE].clip(1)
    doubt = np.log10(1.1 - moments[:, PROBABILITY] / size)
    lengths = np.diff(layout.extents_of(spans).reshape(-1, 2, 2), axis=1)[:, 0].max(1)
    crowding = np.log(size / lengths)  # striking out adds ink all along a word
    loops = moments[:, LOOPS] - size * np.median((moments[:, LOOPS] / size)[boundaries.is_reliable])  # and closes loops

    def beyond_usual(values: np.ndarray) -> np.ndarray:
        return values[pairs].max(1) - np.median(values[boundaries.is_reliable])

    return {
        "boundaries": np.full(len(pairs), np.log10(max(FEWEST_BOUNDARIES, len(pairs)))),
        "is_cut": boundaries.kind == CUT,
        "is_link": boundaries.kind == LINK,
        "minor_support": np.log10(sides.support[:, 0] * factor[pairs[:, 0]]),
        "pieces": np.log10(np.diff(spans)[pairs, 0].min(1)),
        "height": np.log10(relative_heights(page, spans)[pairs].min(1).clip(0.3, 1)),
        "finder_doubt": beyond_usual(doubt).clip(0),
        "impurity": (beyond_usual(hue_scatter(colour)) - 0.2).clip(0, 1.2),
        "overwritten": (beyond_usual(overlap(colour)) - 0.1).clip(0, 1),
        "loops": ((loops / np.sqrt(size / 50 + 2))[pairs].max(1) - 0.7).clip(0, 2.5),
        "crowded": (crowding[pairs].max(1) - np.median(crowding[sides.members[:, 0]], 1) - 0.2).clip(0, 1),
    }


def paper_inputs(page: Description, boundaries: Boundaries, sides: Sides) -> dict[str, np.ndarray]:
    """Dividing by the paper leaves some of its colour in the ink, and most at a highlighter's edge."""
    layout, spans, pairs = page.layout, boundaries.spans, sides.pairs
    colour = span_sums(layout.background[:, 0], spans) / np.diff(spans)
    paper = np.column_stack([colour, np.log(page.paper[layout.word[spans[:, 0]], 3] + SMOOTH_PAPER)])
    around = paper[pairs] - np.median(paper[sides.members[:, 0]], 1, keepdims=True)
    return {
        "paper_edge": (_tint_steps(layout, layout.word[spans[pairs, 0]]) / 0.2).clip(0, 1),
        "paper_tint": np.sqrt((np.ptp(around[..., :3], axis=-1).max(1) - 0.02).clip(0, 0.25)),
        "paper_roughness": (around[..., 3].max(1) - 0.15).clip(0, 1),
    }


def _tint_steps(layout: Layout, words: np.ndarray) -> np.ndarray:
    """How far the paper's tint ranges under ``[pairs, 2]`` words, beyond what is no edge.

    A word's paper is estimated as a whole, so an edge anywhere in it counts. The pieces' medians show a band that
    covers some of them. Single points show a narrow one too, but they also vary with the paper's pattern.
    """
    tints = np.concatenate([tint_of(layout.background[:, :1], 2), layout.background[:, 1:]], 1)
    low, high = span_extremes(tints, layout.words)
    pattern = np.median((high[:, 2] - low[:, 1]).max(1)).clip(*PATTERN)
    low, high = low[words].min(1), high[words].max(1)
    return np.maximum(high[:, 0] - low[:, 0], high[:, 2] - low[:, 1] - pattern).max(1) - 0.15

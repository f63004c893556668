"""The evidence on a page's pairs of words, after cutting words where their ink changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inkml.models.pair_model import LN_10, PairModel
from inkml.scans.capture import MIN_INK_PIXELS
from inkml.scans.describe import Description, weigh
from inkml.scans.page_doubt import light_doubt
from inkml.writing.layout import JOINED, SIZE, STAMPED, span_sums

# Natural-log LRs. A stroke often starts pale, so a change within one needs more than a change across a gap.
CHANGE_OF_INK, WITHIN_A_STROKE = 1.5, 3.0
MOST_STAMPED = 0.2  # of a word that can count as an ink of its own


@dataclass(frozen=True)
class Evidence:
    page: Description
    spans: np.ndarray  # words, and the parts of those that were cut
    cut_off: np.ndarray  # the lesser part of a word that was cut
    log10_lr: np.ndarray  # [spans, spans]


def is_stamped(page: Description) -> np.ndarray:
    moments = span_sums(page.layout.moments, page.layout.words)
    return moments[:, STAMPED] > MOST_STAMPED * moments[:, SIZE]


def compare(pages: Sequence[Description], model: PairModel) -> list[Evidence]:
    cuts = [np.flatnonzero(np.diff(page.layout.word) == 0) + 1 for page in pages]
    sides = [
        np.insert(page.layout.words[page.layout.word[own]], [1, 1], own[:, None], 1).reshape(-1, 2)
        for page, own in zip(pages, cuts, strict=True)
    ]
    changes = weigh(pages, sides, [np.arange(len(own)).reshape(-1, 2) for own in sides], model)
    parts = [_split(*each) for each in zip(pages, cuts, sides, changes, strict=True)]
    pairs = [np.transpose(np.triu_indices(len(spans), 1)) for spans, _ in parts]
    evidence: list[Evidence] = []
    for (spans, cut_off), own, values in zip(
        parts, pairs, weigh(pages, [s for s, _ in parts], pairs, model), strict=True
    ):
        upper = np.zeros((len(spans),) * 2)
        upper[*own.T] = values / LN_10
        evidence.append(Evidence(pages[len(evidence)], spans, cut_off, upper + upper.T))
    return evidence


def _split(page: Description, cuts: np.ndarray, sides: np.ndarray, log_lr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An added digit stands right against the amount, so it is found as part of the same word."""
    layout, ink = page.layout, span_sums(page.ink, sides).reshape(-1, 2)
    doubt = LN_10 * light_doubt(page.paper.mean(1), span_sums(page.ink, layout.words))
    margin = log_lr - doubt - WITHIN_A_STROKE * layout.moments[cuts, JOINED] - CHANGE_OF_INK
    margin[(ink.min(1) < MIN_INK_PIXELS) | ~(layout.is_sure & ~is_stamped(page))[layout.word[cuts]]] = 0
    order = np.argsort(-margin)[: (margin > 0).sum()]
    best = order[np.unique(layout.word[cuts[order]], return_index=True)[1]]
    starts = np.union1d(layout.words[:, 0], cuts[best])
    lesser = sides.reshape(-1, 2, 2)[best, ink[best].argmin(1), 0]
    return np.stack([starts, np.append(starts[1:], len(layout.word))], 1), np.isin(starts, lesser)

"""From the scores at a page's boundaries to its inks. Their number is not assumed."""

from typing import NamedTuple

import numpy as np

from inkml.scans.boundaries import CUT, LINK
from inkml.scans.capture import MIN_INK_PIXELS
from inkml.scans.compare import Evidence
from inkml.writing.ink_groups import by_size
from inkml.writing.layout import span_sums

UNLIKE = 3.5  # the `Evidence.distance` past which a span is not of an ink
NEAR_MISS = -1.0  # a score that is enough to place an ink that a line elsewhere has shown
MOST_INKS = 24


class Parts(NamedTuple):
    """The page's words, each cut where its ink changes."""

    spans: np.ndarray
    rows: np.ndarray  # the span of the evidence that stands for each
    inks: np.ndarray  # 0 has the most writing; -1 is none


def group_inks(evidence: Evidence, scores: np.ndarray) -> Parts:
    layout, boundaries = evidence.page.layout, evidence.boundaries
    ink, word = span_sums(evidence.page.ink, boundaries.spans), layout.word[boundaries.spans[:, 0]]
    in_line = boundaries.kind != LINK
    labels, distances = _nearest_inks(evidence, scores, ink, word)

    least = NEAR_MISS if (scores[in_line] > 0).any() else 0
    changes = np.flatnonzero(in_line & (scores > least) & np.not_equal(*labels[evidence.pairs.T]))
    spans, rows = _cut_words(evidence, changes[np.argsort(-scores[changes], kind="stable")], word)
    # A line in which no boundary shows a change has one ink. What may be print can join an ink, but only one like it.
    lines, is_reliable = layout.line[word[rows]], boundaries.is_reliable[rows]
    inks, is_mixed = labels[rows], np.isin(lines, layout.line[word[evidence.pairs[changes, 0]]])
    votes = np.zeros((lines.max() + 1, distances.shape[1]))
    np.add.at(votes, (lines, inks), ink[rows] * is_reliable)
    inks = np.where(is_mixed | (votes.sum(1)[lines] == 0), inks, votes.argmax(1)[lines])
    has_ink = is_reliable | ((distances[rows, inks] < UNLIKE) & (ink[rows] >= MIN_INK_PIXELS))
    inks[has_ink] = by_size(inks[has_ink], span_sums(evidence.page.ink, spans)[has_ink])[inks[has_ink]]
    return Parts(spans, rows, np.where(has_ink, inks, -1))


def _nearest_inks(
    evidence: Evidence, scores: np.ndarray, ink: np.ndarray, word: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each span's ink, and its distance to every ink. Only the sides of a boundary with a positive score found one."""
    distance, boundaries = evidence.distance, evidence.boundaries
    is_mixed = np.isin(word, word[evidence.pairs[(scores > 0) & (boundaries.kind == CUT), 0]])
    is_word = np.arange(len(word)) < len(evidence.page.layout.line)
    founders: list[int] = []
    settled: dict[int, int] = {}
    for at in np.argsort(-scores, kind="stable")[: (scores > 0).sum()]:
        sides = evidence.pairs[at, ::-1].tolist()
        for side, other in (sides, sides[::-1]):
            if side not in settled and not (is_mixed[side] and is_word[side]):  # that is no sample of either ink
                to_founders = np.append(distance[side, founders], np.inf)
                to_founders[settled.get(other, -1)] = np.inf
                if to_founders.min() > UNLIKE and len(founders) < MOST_INKS:
                    settled[side] = len(founders)
                    founders.append(side)
                else:
                    settled[side] = int(to_founders.argmin())
    weights = np.sqrt(ink) * (boundaries.is_reliable & is_word & ~is_mixed)
    weights[list(settled)] = np.sqrt(ink[list(settled)])
    labels = distance[:, founders].argmin(1) if founders else np.zeros(len(word), int)
    for _ in range(2):
        labels[list(settled)] = list(settled.values())
        members = np.eye(max(1, len(founders)))[labels] * weights[:, None]
        distances = distance @ members / members.sum(0)
        labels = distances.argmin(1)
    labels[list(settled)] = list(settled.values())
    return labels, distances


def _cut_words(evidence: Evidence, changes: np.ndarray, word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word is cut by the first of ``changes`` that lies inside it."""
    layout, spans = evidence.page.layout, evidence.boundaries.spans
    row = layout.word.copy()
    cuts = evidence.pairs[changes[evidence.boundaries.kind[changes] == CUT]]
    for sides in cuts[np.unique(word[cuts[:, 0]], return_index=True)[1]]:
        (first, stop), (left, right) = layout.words[word[sides[0]]], sides[spans[sides, 0].argsort()]
        # What lies beyond a run in the middle is in the ink of its other side.
        row[first : spans[left, 0]], row[spans[right, 1] : stop] = right, left
        row[slice(*spans[left])], row[slice(*spans[right])] = left, right
    starts = np.flatnonzero(np.diff(row, prepend=-1))
    return np.stack([starts, np.append(starts[1:], len(row))], 1), row[starts]

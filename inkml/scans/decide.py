"""The evidence on a colour scan to a finding. The fitted decision alone turns evidence into scores."""

from collections.abc import Sequence

import numpy as np

from inkml.models.decision import Decision
from inkml.records import NO_EVIDENCE, Box, CannotJudge, FieldResult, Finding, Scores, Zone, verdict_of
from inkml.scans.boundaries import LINK, is_stamped
from inkml.scans.checks import check_two_words
from inkml.scans.compare import Evidence
from inkml.scans.grouping import Parts, group_inks
from inkml.scans.regions import coverage_of, ink_map_of, regions_of
from inkml.scans.spread import visibility
from inkml.writing.zones import field_names

# How an ordinary difference between two pens would stand out from the page's noise, as a Mahalanobis square.
HIDDEN, FAINT = 9.0, 40.0
LEAST_EXAMINED, WELL_EXAMINED = 0.7, 0.85  # a signature alone can be a quarter of a cheque's handwriting
PARTLY_EXAMINED = "only about {:.0%} of the handwriting could be examined; mark the rest with --regions"
TOO_NOISY = (
    "one ink varies so much in this capture that an ordinary difference between two pens would not show; "
    "scan the original on a flat-bed at 300 dpi"
)
NOISY = "one ink varies much in this capture, so only clear differences show; a flat-bed scan at 300 dpi shows more"
UNDER_A_STAMP = "some writing seems to lie under a stamp, so a second ink there may not show"


def decide(
    evidence: Evidence,
    decision: Decision,
    boxes: Sequence[Box] | None = None,
    zones: Sequence[Zone] | None = None,
    with_map: bool = True,
) -> Finding:
    """Raises `CannotJudge` where no difference was found and one could have been missed."""
    page, boundaries, scores = evidence.page, evidence.boundaries, decision(evidence.inputs)
    word = page.layout.word[boundaries.spans[evidence.pairs, 0]]
    counts, parts = (boundaries.kind != LINK) | (zones is not None), group_inks(evidence, scores)
    between = np.not_equal(*page.layout.line[word].T)
    found = Scores.of(*(scores[own].max(initial=NO_EVIDENCE) for own in (counts, between)))
    examined, unexamined = coverage_of(page.layout, parts.spans, parts.inks, boxes, zones)
    shows = visibility(boundaries.spread, page.profile)
    if max(found) <= 0:
        check_two_words(boundaries.is_reliable[: len(page.layout.line)].sum())
        if examined < LEAST_EXAMINED:
            raise CannotJudge("insufficient_ink", PARTLY_EXAMINED.format(examined), examined, unexamined)
        if shows < HIDDEN:
            raise CannotJudge("unsuitable_image", TOO_NOISY)

    regions, shown = regions_of(page, parts.spans, parts.inks, _part_scores(evidence, parts, scores, counts), boxes)
    rows, has_ink, fields = parts.rows[shown], parts.inks[shown] >= 0, None
    if zones is not None and page.layout.field is not None:
        fields = _field_results(field_names(zones), page.layout.field[word], scores)
    empty = [each.name for each in fields or () if each.score is None]
    cautions = {
        NOISY: shows < FAINT,
        UNDER_A_STAMP: is_stamped(page).any(),
        PARTLY_EXAMINED.format(examined): examined < WELL_EXAMINED,
        f"too little handwriting was found to judge {', '.join(empty)}": bool(empty),
    }
    matrix = np.where(np.outer(has_ink, has_ink), evidence.log10_lr[np.ix_(rows, rows)], np.nan)
    return Finding(
        *found,
        regions=regions,
        caution="; ".join(text for text, applies in cautions.items() if applies) or None,
        examined=examined,
        unexamined=unexamined,
        fields=fields,
        pair_evidence=matrix.astype(np.float32),
        ink_map=ink_map_of(page, parts.spans, parts.inks) if with_map else None,
    )


def _own_scores(owners: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """A boundary's score counts against its minor side. What is never that has its closest likeness, at most 0."""
    minor, major = np.full(count, -np.inf), np.full(count, np.inf)
    np.maximum.at(minor, owners[:, 0], scores)
    np.minimum.at(major, owners[:, 1], np.where(scores > 0, -scores, scores))
    return np.where(np.isfinite(minor), minor, np.where(np.isfinite(major), major, np.nan)).clip(NO_EVIDENCE)


def _part_scores(evidence: Evidence, parts: Parts, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    layout, spans, pairs = evidence.page.layout, evidence.boundaries.spans, evidence.pairs[counts]
    first, stop = (np.searchsorted(parts.spans[:, 0], each) for each in (spans[:, 0] + 1, spans[:, 1]))
    # A span that was cut is answered for by its part in the rarest ink, and a change of ink by its rarer side.
    owners = np.array([at + parts.inks[at:end].argmax() for at, end in zip(first - 1, stop, strict=True)])[pairs]
    swapped = (scores[counts] > 0) & (np.diff(parts.inks[owners])[:, 0] > 0)
    owners[swapped] = owners[swapped, ::-1]
    own = _own_scores(owners, scores[counts], len(parts.spans))
    # The words in the middle of an addition have no boundary of their own.
    lines = layout.line[layout.word[parts.spans[:, 0]]]
    for at in np.flatnonzero(own > 0):
        alike = (lines == lines[at]) & (parts.inks == parts.inks[at]) & (parts.inks > 0) & ~(own > 0)
        own[alike] = own[at]
    return np.where(parts.inks < 0, np.nan, np.nan_to_num(own, nan=NO_EVIDENCE))


def _field_results(names: Sequence[str], field: np.ndarray, scores: np.ndarray) -> list[FieldResult]:
    inside = field[:, 0] == field[:, 1]
    within, between = (_own_scores(field[own], scores[own], len(names)) for own in (inside, ~inside))
    results = []
    for name, own in zip(names, np.stack([within, between], 1), strict=True):
        if np.isnan(own).all():
            results.append(FieldResult(name, "insufficient_ink", None))
        else:
            found = Scores.of(*np.nan_to_num(own, nan=NO_EVIDENCE))
            results.append(FieldResult(name, verdict_of(*found), max(found)))
    return results

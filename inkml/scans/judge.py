"""The evidence on a colour scan's words to a finding."""

from collections.abc import Sequence

import numpy as np

from inkml.records import Box, CannotJudge, Finding, InputError
from inkml.scans import capture
from inkml.scans.compare import Evidence, is_stamped
from inkml.scans.describe import Description
from inkml.scans.grouping import group_words
from inkml.scans.page_doubt import discounted, light_doubt
from inkml.scans.regions import ink_map_of, regions_of
from inkml.writing.ink_groups import by_size
from inkml.writing.layout import ACROSS, ACROSS_SQUARED, CLUTTER, SIZE, Layout, span_sums

MAX_REGIONS = 3000
WHOLE_WORD = 60  # stroke widths of pen line, about two characters; less counts as a fragment
LOWEST_CHARACTER = 0.55  # of the usual word's spread across its line
PICKED_FOR_DIFFERING = 0.5  # log10 LR: a cut is the best of several, so what it splits off differs partly by chance
UNEVEN = "the light or the paper is uneven, so only clear differences show; a flat-bed scan shows more"
UNDER_A_STAMP = "some writing seems to lie under a stamp, so a second ink there may not show"


def check_count(count: int) -> None:
    if count > MAX_REGIONS:
        raise InputError(f"{count} regions is past the limit of {MAX_REGIONS} a page")


def check_layout(layout: Layout) -> float:
    """Raises unless there is handwriting to describe, and gives the colour noise that its capture added."""
    if not layout.is_sure.any():
        raise CannotJudge("insufficient_ink", "no handwriting was found; if there is some, mark it with --regions")
    check_count(len(layout.line))
    return capture.check_capture(layout.detection.rgb, layout.boxes_of(layout.words[layout.is_sure]))


def check_words(ink: np.ndarray, widths: np.ndarray) -> None:
    """Raises `CannotJudge` if fewer than two words hold enough ink, or their strokes are too thin."""
    if (inked := ink >= capture.MIN_INK_PIXELS / 4).sum() >= 2:
        capture.check_resolution(float(np.median(widths[inked])))
    if (count := (ink >= capture.MIN_INK_PIXELS).sum()) < 2:
        raise CannotJudge("insufficient_ink", f"two pieces of handwriting are needed, and {count} had enough ink")


def is_reliable(page: Description, spans: np.ndarray) -> np.ndarray:
    """Which spans are surely handwriting, at least a character high, and not a scrap buried in print.

    Dashes and tails are paler than their ink, and print tints what runs through it.
    """
    layout, moments = page.layout, span_sums(page.layout.moments, spans)
    size, word = moments[:, SIZE].clip(1), layout.word[spans[:, 0]]
    across = np.sqrt((moments[:, ACROSS_SQUARED] / size - (moments[:, ACROSS] / size) ** 2).clip(0))
    buried = (moments[:, CLUTTER] > size) & (size < 0.5 * np.median(size))
    has_own_box = (layout.given >= 0) & (np.bincount(layout.given + 1)[layout.given + 1] == 1)
    is_character = ~buried & (across >= LOWEST_CHARACTER * np.median(across))
    is_vouched_for = has_own_box[word] & (spans == layout.words[word]).all(1)
    return (layout.is_sure & ~is_stamped(page))[word] & (is_character | is_vouched_for)


def decide(evidence: Evidence, boxes: Sequence[Box] | None, with_map: bool) -> Finding:
    page, spans = evidence.page, evidence.spans
    word = page.layout.word[spans[:, 0]]
    ink, width, lines = span_sums(page.ink, spans), page.width[word], page.layout.line[word]
    sure = is_reliable(page, spans)
    check_words(ink[sure], width[sure])
    judged = ink >= capture.MIN_INK_PIXELS
    sure, papers = sure & judged, page.paper[word] @ (0.299, 0.587, 0.114)
    light = light_doubt(papers[judged], ink[judged])
    log10_lr = discounted(evidence.log10_lr, papers, light, lines, page.layout.corners_of(spans).sum(1))
    log10_lr -= PICKED_FOR_DIFFERING * (evidence.cut_off[:, None] | evidence.cut_off) * (1 - np.eye(len(spans)))
    weights = (ink[sure] / np.median(width[sure]) ** 2 / WHOLE_WORD).clip(max=1)
    groups, scores = group_words(log10_lr[np.ix_(sure, sure)], lines[sure], weights)
    inks = np.full(len(spans), -1)
    inks[sure] = groups = by_size(groups, ink[sure])[groups]
    # What may be print can join an ink that it matches, but never counts as one of its own.
    for at in np.flatnonzero(judged & ~sure):
        against = np.bincount(groups, log10_lr[at, sure]) / np.bincount(groups)
        inks[at] = against.argmin() if against.min() < 0 else -1
    regions, shown = regions_of(page, spans, inks, np.full(len(spans), np.nan), boxes)
    known = judged[shown]
    return Finding(
        *scores,
        regions=regions,
        caution="; ".join([UNEVEN] * (light > 0.5) + [UNDER_A_STAMP] * bool(is_stamped(page).any())) or None,
        pair_evidence=np.where(np.outer(known, known), log10_lr[np.ix_(shown, shown)], np.nan).astype(np.float32),
        ink_map=ink_map_of(page, spans, inks) if with_map else None,
    )

"""The words of a colour scan to a finding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from inkml.features.word import Word
from inkml.io.page import Page
from inkml.models.pair_model import LN_10, Descriptions, PairModel
from inkml.models.writing_finder import WritingFinder
from inkml.records import Box, CannotJudge, Finding, InputError, Region
from inkml.scans import capture
from inkml.scans.grouping import group_words
from inkml.scans.page_doubt import discounted, light_doubt
from inkml.scans.splitting import split_where_ink_changes
from inkml.writing.detection import find_words, is_reliable
from inkml.writing.ink_groups import by_size
from inkml.writing.lines import lines_of_boxes

MAX_REGIONS = 3000
WHOLE_WORD = 60  # stroke widths of pen line, about two characters; less counts as a fragment
PICKED_FOR_DIFFERING = 0.5  # log10 LR: a cut is the best of several, so what it splits off differs partly by chance
UNEVEN = "the light or the paper is uneven, so only clear differences show; a flat-bed scan shows more"
STAMPED = "some writing seems to lie under a stamp, so a second ink there may not show"


@dataclass(frozen=True)
class Writing:
    """A scan's words, ready for the pair model. ``judged`` are those with enough ink."""

    boxes: Sequence[Box]
    lines: np.ndarray
    words: Sequence[Word]
    judged: np.ndarray
    sure: np.ndarray  # of the judged: certainly handwriting
    descriptions: Descriptions
    pairs: Tensor
    stamped: bool = False
    cut_off: Sequence[int] = ()  # the words that were split off others


def check_page(page: Page) -> None:
    capture.check_colour(page.sample())
    capture.check_compression(page.jpeg_step)


def check_words(words: Sequence[Word]) -> None:
    """Raises `CannotJudge` if fewer than two words hold enough ink, or their strokes are too thin."""
    inked = [word for word in words if word.ink_pixels >= capture.MIN_INK_PIXELS / 4]
    if len(inked) >= 2:
        capture.check_resolution(float(np.median([word.stroke_width for word in inked])))
    if (count := sum(word.ink_pixels >= capture.MIN_INK_PIXELS for word in words)) < 2:
        raise CannotJudge("insufficient_ink", f"two pieces of handwriting are needed, and {count} had enough ink")


def _light_doubt(words: Sequence[Word]) -> float:
    return light_doubt(*np.array([(word.paper_level, word.ink_pixels) for word in words]).T)


def _check_count(count: int) -> None:
    if count > MAX_REGIONS:
        raise InputError(f"{count} regions is past the limit of {MAX_REGIONS} a page")


def given_writing(page: Page, boxes: Sequence[Box], model: PairModel) -> Writing:
    _check_count(len(boxes))
    words = [Word.of(page.rgb(box), model.device) for box in boxes]
    check_page(page)
    return _describe(boxes, lines_of_boxes(boxes), words, model, np.ones(len(boxes), bool))


def found_writing(page: Page, finder: WritingFinder, model: PairModel) -> Writing:
    found = find_words(page, finder, model.device)
    stamped = any(each.stamped for each in found)
    if not any(each.sure for each in found):
        where = " clear of stamps" * stamped
        raise CannotJudge(
            "insufficient_ink", f"no handwriting was found{where}; if there is some, mark it with --regions"
        )
    _check_count(len(found))
    check_page(page)
    found = split_where_ink_changes(found, model, _light_doubt([each.word for each in found]))
    boxes, lines, words = zip(*((each.box, each.line, each.word) for each in found), strict=True)
    writing = _describe(boxes, lines, words, model, is_reliable(found))
    return replace(writing, stamped=stamped, cut_off=[at for at, each in enumerate(found) if each.cut_off])


def _describe(
    boxes: Sequence[Box], lines: Sequence[int], words: Sequence[Word], model: PairModel, sure: np.ndarray
) -> Writing:
    check_words([word for word, certain in zip(words, sure, strict=True) if certain])
    judged = np.flatnonzero([word.ink_pixels >= capture.MIN_INK_PIXELS for word in words])
    pairs = torch.triu_indices(len(judged), len(judged), 1).T
    described = model.describe_pairs([words[at] for at in judged.tolist()], pairs)
    return Writing(boxes, np.array(lines), words, judged, sure[judged], *described)


def weigh_pairs(pages: Sequence[Writing], model: PairModel) -> list[np.ndarray]:
    """Each page's ``[judged, judged]`` natural-log likelihood ratios, from one batch."""
    if not pages:
        return []
    offsets = np.cumsum([0, *(len(page.descriptions.pixels) for page in pages)]).tolist()
    together = Descriptions.joined(page.descriptions for page in pages)
    values = model(together, torch.cat([page.pairs + offset for page, offset in zip(pages, offsets, strict=False)]))
    matrices = []
    for page, own in zip(pages, values.cpu().split([len(page.pairs) for page in pages]), strict=True):
        upper = np.zeros((len(page.judged),) * 2)
        upper[np.triu_indices(len(upper), 1)] = own.numpy()
        matrices.append(upper + upper.T)
    return matrices


def judge_writing(writing: Writing, log_lr: np.ndarray) -> Finding:
    papers = np.array([writing.words[at].paper_level for at in writing.judged])
    light = _light_doubt([writing.words[at] for at in writing.judged])
    judged_lines, corners = writing.lines[writing.judged], np.array(writing.boxes)[writing.judged]
    log10_lr = discounted(log_lr / LN_10, papers, light, judged_lines, corners.sum(1))
    sure, cut_off = writing.sure, np.isin(writing.judged, writing.cut_off)
    log10_lr -= PICKED_FOR_DIFFERING * (cut_off[:, None] | cut_off) * (1 - np.eye(len(cut_off)))
    ink, width = np.array([(writing.words[at].ink_pixels, writing.words[at].stroke_width) for at in writing.judged]).T
    weights = (ink[sure] / np.median(width[sure]) ** 2 / WHOLE_WORD).clip(max=1)
    groups, decision = group_words(log10_lr[np.ix_(sure, sure)], judged_lines[sure], weights)
    groups = by_size(groups, ink[sure])[groups]
    inks = dict(zip(writing.judged[sure].tolist(), groups.tolist(), strict=True))
    # What may be print can join an ink that it matches, but never counts as one of its own.
    for at, row in zip(writing.judged[~sure].tolist(), log10_lr[np.ix_(~sure, sure)], strict=True):
        against = np.bincount(groups, row) / np.bincount(groups)
        if against.min() < 0:
            inks[at] = int(against.argmin())
    lines = writing.lines.tolist()
    regions = [Region(box, lines[at], inks.get(at)) for at, box in enumerate(writing.boxes)]
    evidence = np.full((len(regions),) * 2, np.nan, np.float32)
    evidence[np.ix_(writing.judged, writing.judged)] = log10_lr
    caution = "; ".join([UNEVEN] * (light > 0.5) + [STAMPED] * writing.stamped) or None
    return Finding(*decision, regions=regions, caution=caution, pair_evidence=evidence)


def with_ink_map(finding: Finding, writing: Writing, shape: tuple[int, ...]) -> Finding:
    ink_map = np.full(shape[:2], -1, np.int8)
    for region, word in zip(finding.regions, writing.words, strict=True):
        if region.ink is not None:
            ink_map[region.box.slices][word.strokes.mask.cpu().numpy()] = region.ink
    return replace(finding, ink_map=ink_map)

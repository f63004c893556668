"""The words of a colour scan to a finding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from inkml.analysis.grouping import by_size, group_words
from inkml.ink import capture
from inkml.ink.lines import assign_lines
from inkml.ink.word import Word
from inkml.io.page import Page
from inkml.models.pair_model import LN_10, Descriptions, PairModel
from inkml.records import Box, CannotJudge, Finding, InputError, Region

MAX_REGIONS = 3000


@dataclass(frozen=True)
class Writing:
    """A scan's words, ready for the pair model. ``judged`` are those with enough ink."""

    boxes: Sequence[Box]
    lines: np.ndarray
    words: Sequence[Word]
    judged: np.ndarray
    descriptions: Descriptions
    pairs: Tensor


def check_capture(pages: Sequence[Page], words: Sequence[Word]) -> np.ndarray:
    """Which words hold enough ink. Raises `CannotJudge` if fewer than two do, or the capture is too poor."""
    for page in pages:
        capture.check_colour(page.sample())
        capture.check_compression(page.jpeg_step)
    inked = [word for word in words if word.ink_pixels >= capture.MIN_INK_PIXELS / 4]
    if len(inked) >= 2:
        capture.check_resolution(float(np.median([word.stroke_width for word in inked])))
    judged = np.flatnonzero([word.ink_pixels >= capture.MIN_INK_PIXELS for word in words])
    if len(judged) < 2:
        raise CannotJudge("insufficient_ink", f"two pieces of handwriting are needed, and {len(judged)} had enough ink")
    return judged


def cut_words(page: Page, boxes: Sequence[Box], device: torch.device) -> list[Word]:
    if len(boxes) > MAX_REGIONS:
        raise InputError(f"{len(boxes)} regions is past the limit of {MAX_REGIONS} a page")
    return [Word.of(page.rgb(box), device) for box in boxes]


def describe_writing(
    page: Page, boxes: Sequence[Box], words: Sequence[Word], model: PairModel, lines: Sequence[int] | None = None
) -> Writing:
    judged = check_capture([page], words)
    pairs = torch.triu_indices(len(judged), len(judged), 1).T
    described = model.describe_pairs([words[at] for at in judged], pairs)
    return Writing(boxes, np.array(assign_lines(boxes) if lines is None else lines), words, judged, *described)


def weigh_pairs(pages: Sequence[Writing], model: PairModel) -> list[np.ndarray]:
    """Each page's ``[judged, judged]`` natural-log likelihood ratios, from one batch."""
    if not pages:
        return []
    offsets = np.cumsum([0, *(len(page.descriptions.pixels) for page in pages)]).tolist()
    together = Descriptions(*map(torch.cat, zip(*(page.descriptions for page in pages), strict=True)))
    values = model(together, torch.cat([page.pairs + offset for page, offset in zip(pages, offsets, strict=False)]))
    matrices = []
    for page, own in zip(pages, values.cpu().split([len(page.pairs) for page in pages]), strict=True):
        upper = np.zeros((len(page.judged),) * 2)
        upper[np.triu_indices(len(upper), 1)] = own.numpy()
        matrices.append(upper + upper.T)
    return matrices


def judge_writing(writing: Writing, log_lr: np.ndarray) -> Finding:
    groups, decision = group_words(log_lr, writing.lines[writing.judged])
    rank = by_size(groups, np.array([writing.words[at].ink_pixels for at in writing.judged]))
    inks = dict(zip(writing.judged.tolist(), rank[groups].tolist(), strict=True))
    lines = writing.lines.tolist()
    regions = [Region(box, lines[at], inks.get(at)) for at, box in enumerate(writing.boxes)]
    evidence = np.full((len(regions),) * 2, np.nan, np.float32)
    evidence[np.ix_(writing.judged, writing.judged)] = log_lr / LN_10
    return Finding(**vars(decision), regions=regions, pair_evidence=evidence)


def with_ink_map(finding: Finding, writing: Writing, shape: tuple[int, ...]) -> Finding:
    ink_map = np.full(shape[:2], -1, np.int8)
    for region, word in zip(finding.regions, writing.words, strict=True):
        if region.ink is not None:
            ink_map[region.box.slices][word.strokes.mask.cpu().numpy()] = region.ink
    return replace(finding, ink_map=ink_map)

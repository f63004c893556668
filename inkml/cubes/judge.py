"""A cube to a finding."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes import luo
from inkml.cubes import windows as sliding
from inkml.cubes.grouping import InkGroups
from inkml.cubes.print_removal import group_written_inks
from inkml.cubes.spectra import InkPixels, find_ink_pixels
from inkml.io.page import Page
from inkml.models.writing_finder import WritingFinder
from inkml.records import NO_EVIDENCE, Box, CannotJudge, Finding, Region, Scores
from inkml.settings import Settings
from inkml.writing.detection import handwriting_probability
from inkml.writing.ink_groups import by_size, strongest
from inkml.writing.lines import assign_lines, boxes_of, word_blobs

FEWEST_PIXELS = 60
FEWEST_IN_REGION = 12
PAST_THE_FINDER = "mark it with --regions, or judge every mark with cube.marks=all"


def _thinned(rows: Tensor) -> Tensor:
    return rows[:: 1 + len(rows) // 50_000]


def check_ink(ink: InkPixels) -> None:
    if len(ink) < FEWEST_PIXELS and ink.search is not None and ink.search.rejected.any():
        raise CannotJudge(
            "insufficient_ink", f"no handwriting was found apart from print; if there is some, {PAST_THE_FINDER}"
        )
    if len(ink) < FEWEST_PIXELS:
        raise CannotJudge(
            "insufficient_ink", f"found {len(ink)} unsaturated ink pixels; at least {FEWEST_PIXELS} are needed"
        )
    if ink.spectra.shape[1] < 2 or functional.normalize(_thinned(ink.spectra), dim=1).std(0).max() < 1e-5:
        raise CannotJudge("unsuitable_image", "every band shows the same picture; inks differ only between wavelengths")


def judge_cube(
    page: Page,
    boxes: Sequence[Box] | None,
    finder: WritingFinder,
    settings: Settings,
    device: torch.device,
    windows: bool,
) -> Finding:
    searches = boxes is None and settings.cube.marks == "handwriting"
    handwriting = partial(handwriting_probability, page, finder, device) if searches else None
    ink = find_ink_pixels(page, settings.cube, device, handwriting=handwriting)
    ink = ink if boxes is None else _within(page, ink, boxes)
    check_ink(ink)
    method, groups, records = settings.cube.method, None, None
    if method == "adaptive":
        ink, groups = group_written_inks(ink, partial(find_ink_pixels, page, settings.cube, device))
        check_ink(ink)
        if groups is None:
            raise CannotJudge("insufficient_ink", "there are too few strokes to tell a second ink from noise")
    word_of, words = _find_words(ink) if boxes is None else (_box_of(ink, boxes), list(boxes))
    word_lines = assign_lines(words)
    line_of = torch.tensor(word_lines, device=device)[word_of]
    if groups is not None:
        labels, decision = groups.labels, _decide(ink, groups, line_of)
        if windows:
            records = sliding.labelled_windows(ink, line_of, labels, settings)
    else:
        assert method != "adaptive"
        numbers, dense = line_of.unique(return_inverse=True)
        lines = sliding.split_lines(ink, dense, settings.window)
        names = sliding.SCORES_OF[method] if method != "schwarz" or not windows else ("schwarz", "p2p")
        scores = [sliding.score_windows(ink.spectra[line.pixels], line.ranges, names, settings) for line in lines]
        labels, counts, decision = luo.judge_windows(ink, lines, scores, method, settings)
        if windows:
            each_line = zip(lines, numbers.tolist(), counts, scores, strict=True)
            records = [window for each in each_line for window in sliding.window_records(ink, *each, settings.window)]

    labels = torch.from_numpy(by_size(labels.cpu().numpy())).to(device)[labels]
    assert ink.bands is not None
    return Finding(
        *decision,
        regions=_regions(ink, labels, word_of, words, word_lines, split=boxes is None),
        windows=records,
        ink_map=ink.paint(labels.to(torch.int8), -1).cpu().numpy(),
        spectra=np.stack(
            [spectrum_of(ink.spectra[_thinned((labels == number).nonzero()[:, 0])]) for number in labels.unique()]
        ),
        bands=ink.bands if page.wavelengths is None else page.wavelengths[ink.bands],
    )


def spectrum_of(spectra: Tensor) -> np.ndarray:
    """``[2, bands]``: the mean and standard deviation of spectra at unit length."""
    spread, mean = torch.std_mean(functional.normalize(spectra, dim=1), 0, correction=0)
    return torch.stack([mean, spread]).cpu().numpy()


def _find_words(ink: InkPixels) -> tuple[Tensor, list[Box]]:
    word_of = word_blobs(ink.mask, ink.stroke_width)[ink.y, ink.x].unique(return_inverse=True)[1]
    return word_of, boxes_of(ink.x, ink.y, word_of)


def _within(page: Page, ink: InkPixels, boxes: Sequence[Box]) -> InkPixels:
    for box in boxes:
        page.check_box(box)
    return ink.take_in_place(_box_of(ink, boxes) >= 0)


def _box_of(ink: InkPixels, boxes: Sequence[Box]) -> Tensor:
    owner = torch.full(ink.shape, -1, dtype=torch.int32, device=ink.x.device)
    for number, box in enumerate(boxes):
        owner[box.slices] = number
    return owner[ink.y, ink.x].long()


def _decide(ink: InkPixels, found: InkGroups, line_of: Tensor) -> Scores:
    # A few stray pixels do not put an ink into a line.
    count = len(found.evidence)
    codes, sizes = (line_of * count + found.labels).unique(return_counts=True)
    codes = codes[sizes >= max(FEWEST_IN_REGION, ink.stroke_width**2)].cpu().numpy()
    evidence = found.evidence.clamp(min=1e-9).log10().cpu().numpy()
    within, between = strongest(evidence, codes % count, codes // count) if len(codes) else (NO_EVIDENCE,) * 2
    near_miss = float(np.log10(max(found.closest_call, 1e-9)))
    return Scores.of(max(within, near_miss), max(between, near_miss if line_of.any() else NO_EVIDENCE))


def _regions(
    ink: InkPixels, labels: Tensor, word_of: Tensor, words: list[Box], lines: list[int], split: bool
) -> list[Region]:
    """A given box gets its commonest ink. A word that was found is split where its ink changes."""
    count = int(labels.max()) + 1
    codes = word_of * count + labels
    sizes = codes.bincount(minlength=len(words) * count).view(len(words), count)
    parts = boxes_of(ink.x, ink.y, codes)
    regions = []
    for word, own in enumerate(sizes.tolist()):
        inks = [number for number, size in enumerate(own) if size >= FEWEST_IN_REGION]
        if split and len(inks) > 1:
            regions += [Region(parts[word * count + number], lines[word], number) for number in inks]
        else:
            regions.append(Region(words[word], lines[word], int(np.argmax(own)) if inks else None))
    return sorted(regions, key=lambda region: (region.line, region.box)) if split else regions

"""A cube to a finding: read, find the writing, describe its ink, compare, decide."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.cubes import examined, luo
from inkml.cubes.decision import FEWEST_PIXELS, InkedPage
from inkml.cubes.marks import MarkedCube, read_cube
from inkml.cubes.print_removal import Print, group_written_inks, sample_of
from inkml.cubes.spectra import InkPixels, read_spectra
from inkml.cubes.windows import labelled_windows
from inkml.cubes.writing import Writing, find_writing
from inkml.io.page import Page
from inkml.models.writing_finder import WritingFinder
from inkml.records import Box, CannotJudge, Finding, Zone
from inkml.settings import Settings
from inkml.writing.zones import field_names

LEAST_EXAMINED = 0.7  # of the writing, for a page to be called free of differences
PAST_THE_FINDER = "mark it with --regions, or judge every mark with cube.marks=all"


def judge_cube(
    page: Page,
    boxes: Sequence[Box] | None,
    finder: WritingFinder,
    settings: Settings,
    device: torch.device,
    windows: bool,
    zones: Sequence[Zone] | None = None,
) -> Finding:
    cube = read_cube(page, settings.cube, device)
    writing = find_writing(cube, finder if settings.cube.marks == "handwriting" else None, boxes, zones)
    ink, printed = _describe(cube, writing)
    unread = (writing.words >= 0) & ~ink.mask.numpy()

    scores = records = None
    if settings.cube.method == "adaptive":
        ink, groups = group_written_inks(ink, printed)
        _check_writing(ink, writing)
        if groups is None:
            raise CannotJudge("insufficient_ink", "there are too few strokes to tell a second ink from noise")
        if windows:
            records = labelled_windows(ink, _lines(ink, writing), groups.labels, settings)
    else:
        groups, scores, records = luo.judge_windows(ink, _lines(ink, writing), settings.cube.method, settings, windows)

    inked = InkedPage(ink, groups, ink.at(writing.words).long(), _lines(ink, writing))
    scores, fields = scores or inked.scores(), None
    if zones and writing.fields is not None:
        field_of = torch.from_numpy(writing.fields)[inked.word_of]
        scores, fields = inked.fields(field_of, field_names(zones), settings.threshold)
    read, found = (
        examined.readable(writing.words, unread),
        examined.found(writing.view, ink.mask.numpy() | unread, writing.ignored),
    )
    share = read.examined * found.examined
    if share < LEAST_EXAMINED and max(scores) <= 0:
        if read.examined < found.examined:
            raise CannotJudge("unsuitable_image", f"{1 - read.examined:.0%} of the writing is saturated or missing")
        raise CannotJudge("insufficient_ink", f"only about {share:.0%} of the handwriting was found; {PAST_THE_FINDER}")
    assert ink.bands is not None
    inks = [_thinned((groups.labels == number).nonzero()[:, 0]) for number in range(len(groups.evidence))]
    return Finding(
        *scores,
        regions=inked.regions(boxes, writing.owners),
        windows=records,
        caution=_lost_bands(np.setdiff1d(cube.bands.asked, ink.bands)),
        examined=round(float(share), 4),
        fields=fields,
        unexamined=read.unexamined + found.unexamined,
        ink_map=ink.paint(groups.labels.to(torch.int8), -1).numpy(),
        spectra=np.stack([spectrum_of(ink.spectra_of(rows)) for rows in inks]),
        bands=ink.bands if page.wavelengths is None else page.wavelengths[ink.bands],
    )


def _describe(cube: MarkedCube, writing: Writing) -> tuple[InkPixels, Print | None]:
    """The spectra of the writing, and of a sample of the print, from one more pass over the cube."""
    sample = sample_of(writing.rejected)
    ink, printed = read_spectra(cube, writing.words >= 0, sample), None
    if writing.chance is not None:
        is_print = ink.at(sample)
        printed = Print(ink.take(is_print).spectra, int(writing.rejected.sum()), writing.chance)
        ink = ink.take_in_place(~is_print)
    _check_writing(ink, writing)
    return ink, printed


def _lines(ink: InkPixels, writing: Writing) -> Tensor:
    return torch.from_numpy(writing.lines)[ink.at(writing.words)].unique(return_inverse=True)[1]


def _thinned(rows: Tensor) -> Tensor:
    return rows[:: 1 + len(rows) // 50_000]


def _check_writing(ink: InkPixels, writing: Writing) -> None:
    if len(ink) < FEWEST_PIXELS and writing.fields is not None and (writing.fields < 0).any():
        raise CannotJudge("insufficient_ink", "too little of the handwriting lies in the fields")
    if len(ink) < FEWEST_PIXELS and writing.rejected.any():
        raise CannotJudge(
            "insufficient_ink", f"no handwriting was found apart from print; if there is some, {PAST_THE_FINDER}"
        )
    check_ink(ink)


def check_ink(ink: InkPixels) -> None:
    if len(ink) < FEWEST_PIXELS:
        raise CannotJudge(
            "insufficient_ink", f"found {len(ink)} unsaturated ink pixels; at least {FEWEST_PIXELS} are needed"
        )
    if ink.spectra.shape[1] < 2 or functional.normalize(_thinned(ink.spectra), dim=1).std(0).max() < 1e-5:
        raise CannotJudge(
            "unsuitable_image", "every usable band shows the same picture; inks differ only between wavelengths"
        )


def _lost_bands(bands: np.ndarray) -> str | None:
    runs = np.split(bands, np.flatnonzero(np.diff(bands) > 1) + 1) if len(bands) else []
    names = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"left out as noisy, saturated or missing: band{'s' * (len(bands) > 1)} {names}" if runs else None


def spectrum_of(spectra: Tensor) -> np.ndarray:
    """``[2, bands]``: the mean and standard deviation of spectra at unit length."""
    spread, mean = torch.std_mean(functional.normalize(spectra, dim=1), 0, correction=0)
    return torch.stack([mean, spread]).cpu().numpy()

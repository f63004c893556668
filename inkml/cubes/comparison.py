"""Two pieces of writing in cubes, set side by side."""

import math
from typing import NamedTuple

import numpy as np
import torch

from inkml.cubes.cells import find_cells
from inkml.cubes.grouping import FEWEST_CELLS, SMALLEST_INK, CellCloud
from inkml.cubes.judge import check_ink, spectrum_of
from inkml.cubes.marks import read_cube
from inkml.cubes.spectra import InkPixels, read_spectra
from inkml.io.page import Page
from inkml.records import NO_EVIDENCE, Box, CannotJudge, InputError
from inkml.settings import Cube

PAPER_MARGIN = 48  # the paper around a box takes part in finding its ink


class InkSample(NamedTuple):
    ink: InkPixels
    bands: np.ndarray  # the wavelength or else the number of each band that was asked for
    numbers: np.ndarray  # of those bands


def read_sample(page: Page, box: Box, mask: np.ndarray | None, settings: Cube, device: torch.device) -> InkSample:
    """The ink that is inside ``box`` and under the ``[H, W]`` mask."""
    around, chosen = box.grown(PAPER_MARGIN, page.pixels.shape), np.zeros(page.pixels.shape[:2], bool)
    chosen[box.slices] = True if mask is None else mask[box.slices] > 0
    cube = read_cube(page.crop(around), settings, device)
    ink, asked = read_spectra(cube, cube.marks & chosen[around.slices]), cube.bands.asked
    return InkSample(ink, asked if page.wavelengths is None else page.wavelengths[asked], asked)


def compare(a: InkSample, b: InkSample, *, names: str) -> tuple[float, np.ndarray, np.ndarray]:
    """The score, both spectra as in a `Finding`, and the bands that are usable in both."""
    if a.bands.shape != b.bands.shape or not np.allclose(a.bands, b.bands, atol=0.5, rtol=0):
        raise InputError(f"{names}: their bands differ ({len(a.bands)} and {len(b.bands)})")
    check_ink(a.ink)
    check_ink(b.ink)
    assert a.ink.bands is not None and b.ink.bands is not None
    shared = np.isin(a.numbers, a.ink.bands) & np.isin(b.numbers, b.ink.bands)
    if shared.sum() < 2:
        raise CannotJudge("unsuitable_image", "fewer than two bands are usable in both cubes")
    inks = [each.ink.with_bands(each.numbers[shared]) for each in (a, b)]
    # A fixed order makes the answer the same to the last digit either way round.
    ratio = _gap_between(*sorted(inks, key=lambda ink: (len(ink), float(ink.spectra.sum()))))
    score = math.log10(max(ratio, 10**NO_EVIDENCE))
    return score, np.stack([spectrum_of(ink.spectra) for ink in inks]), a.bands[shared]


def _gap_between(a: InkPixels, b: InkPixels) -> float:
    """The gap over the gap required. Nothing between the two pieces of writing shows the drift."""
    shift = 2 * (sum(a.shape) + sum(b.shape))
    x, y, spectra = torch.cat([a.x, b.x + shift]), torch.cat([a.y, b.y]), torch.cat([a.spectra, b.spectra])
    cells = find_cells(InkPixels(x, y, spectra, (max(a.shape[0], b.shape[0]), shift + b.shape[1])))
    groups = (cells.places[cells.full, 0] >= shift).long()
    if len(groups) < FEWEST_CELLS or groups.bincount(minlength=2).min() < SMALLEST_INK:
        raise CannotJudge("insufficient_ink", "there are too few strokes to tell a second ink from noise")
    return float(CellCloud(cells).gap_ratios(groups)[0, 1])

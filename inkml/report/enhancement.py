"""Pictures in which the eye can see what separates a page's inks."""

from dataclasses import dataclass

import cv2
import numpy as np

from inkml.io.page import Page
from inkml.report.overlay import fit_within

LONGEST_SIDE = 2600
PATCH = 8  # stroke widths: about a character
FULL_COLOUR = 7  # standard deviations of one ink's patches, so that one ink stays near grey
CLEAR_SEPARATION = 3
LEAST_SPREAD = 0.004  # of a patch's chromaticity: about one level in 255
PAPER_LEVEL, INK_LEVEL = 300, 70  # the paper lies past white, which hides its grain
ORANGE, GREEN = np.array([170, 0, -190]), np.array([-130, 90, -60])
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)  # the 8 keeps a black pixel's noise finite


@dataclass(frozen=True)
class Enhanced:
    """``picture = paper + (grey + colour) @ density``, with the colour term blurred by ``blur`` pixels."""

    picture: np.ndarray
    paper: float
    grey: float
    colour: np.ndarray  # [3, 3]
    blur: float
    axes: int
    separation: float  # of the inks, in standard deviations of one ink's patches

    @property
    def is_clear(self) -> bool:
        return self.separation >= CLEAR_SEPARATION


def enhance(picture: np.ndarray, groups: np.ndarray) -> Enhanced | None:
    """Show group 0 of ``groups`` (``[H, W]``, -1 for paper) in grey, and stretch what sets group 1 apart to orange.

    The groups only choose the axis, Fisher's discriminant. The gain comes from the spread within the groups, not from
    the gap between them, so a split of one pen's writing stays grey. None if a group is empty.
    """
    full_width, picture = picture.shape[1], fit_within(picture, LONGEST_SIDE)
    groups = cv2.resize(groups.astype(np.int16), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    mask = (groups >= 0).astype(np.uint8)
    y, x = np.divmod(np.flatnonzero(mask.view(bool)), mask.shape[1])
    present, group_of = np.unique(groups[y, x], return_inverse=True)
    if len(present) < 2:
        return None
    outline = len(y) - cv2.countNonZero(cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))
    stroke = max(1.5, 2 * len(y) / max(outline, 1))
    density = cv2.LUT(picture, DENSITY)
    density -= _paper_density(picture, stroke)

    side = round(PATCH * stroke)
    cells = np.ravel_multi_index((group_of, y // side, x // side), (len(present), *mask.shape))
    _, first, patch_of, sizes = np.unique(cells, return_index=True, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(patch_of, channel) for channel in density[y, x].T], 1)
    axes, separation = _discriminants(sums, sizes, group_of[first])

    # Set by the paler ink, within reason, so that it does not fade into the paper.
    each_ink = np.bincount(group_of[first], sums.sum(1)) / np.bincount(group_of)
    darkness = float(max(each_ink[:2].min(), 0.65 * each_ink[0], 1e-3))
    grey = (INK_LEVEL - PAPER_LEVEL) / darkness
    hues, blur = np.stack([ORANGE, GREEN][: len(axes)], 1) / darkness, 0.5 * stroke
    # The matrix is applied as its two factors, so that only one channel an axis has to be blurred.
    kernel = (2 * round(2.5 * blur) + 1,) * 2
    signals = [cv2.GaussianBlur(cv2.transform(density, axis[None]), kernel, blur) for axis in axes]
    signals += [cv2.transform(density, np.array([[grey, grey, grey, PAPER_LEVEL]]))]
    channels = []
    for row in hues:
        level = signals[-1] if len(axes) == 1 else cv2.scaleAdd(signals[1], row[1], signals[-1])
        channels.append(cv2.addWeighted(signals[0], row[0], level, 1, 0, dtype=cv2.CV_8U))
    shown, colour = cv2.merge(channels), hues @ axes
    return Enhanced(shown, PAPER_LEVEL, grey, colour, blur * full_width / picture.shape[1], len(axes), separation)


def _paper_density(picture: np.ndarray, stroke: float) -> np.ndarray:
    """Of the paper around each pixel, so that uneven light and tinted paper lend the ink no colour."""
    size = [max(1, round(length / stroke)) for length in picture.shape[1::-1]]
    paper = cv2.medianBlur(cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR), 11)
    return cv2.resize(cv2.LUT(paper, DENSITY), picture.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def _discriminants(sums: np.ndarray, sizes: np.ndarray, group_of: np.ndarray) -> tuple[np.ndarray, float]:
    """Axes ``[1 or 2, 3]`` that give group 0 no colour at any darkness, and at most 1 for the others' chromaticity."""
    totals = np.stack([np.bincount(group_of, channel) for channel in sums.T], 1)
    centres, patches = (each / each.sum(1, keepdims=True).clip(1e-6) for each in (totals, sums))
    plane = np.array([[1, 0, -1], [-1, 2, -1]]) / np.sqrt([[2], [6]])
    residuals = (patches - centres[group_of]) @ plane.T
    weights = sums.sum(1).clip(0) * (sizes >= np.median(sizes) / 2)
    spread = (residuals.T * weights) @ residuals / max(weights.sum(), 1e-6) + LEAST_SPREAD**2 * np.eye(2)
    whitening = np.linalg.inv(np.linalg.cholesky(spread)) @ plane
    gaps = (centres[1:] - centres[0]) @ whitening.T
    along = gaps[0] / max(np.hypot(*gaps[0]), 1e-9)
    # The colour of a comma is less sure than that of a patch.
    smaller, usual = np.bincount(group_of, sizes)[:2].min(), np.average(sizes, weights=sizes)
    separation = float(np.hypot(*gaps[0]) / max(1, usual / smaller) ** 0.5)
    directions = np.array([along, [-along[1], along[0]]][: len(gaps)])
    axes = directions @ whitening / np.abs(gaps @ directions.T).max(0).clip(FULL_COLOUR)[:, None]
    return axes - (axes @ centres[0])[:, None], separation


def best_band(cube: Page, ink_map: np.ndarray, bands: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The band, among ``bands`` as a `Finding` gives them, in which the inks' brightness differs most for its spread.

    Returns its place in ``bands`` and its picture, stretched linearly from the darkest ink to the paper.
    """
    numbers = bands if cube.wavelengths is None else np.abs(cube.wavelengths - bands[:, None]).argmin(1)
    samples = []
    for ink in range(int(ink_map.max()) + 1):
        y, x = np.nonzero(ink_map == ink)
        step = 1 + len(y) // 2000
        samples += [np.nan_to_num(cube.pixels[y[::step], x[::step]][:, numbers].astype(np.float64))] * bool(len(y))
    if len(samples) < 2:
        return None
    between = np.var([each.mean(0) for each in samples], 0)
    best = int((between / np.mean([each.var(0) for each in samples], 0).clip(1e-30)).argmax())
    strips = [cube.values(slice(top, top + 64), [int(numbers[best])]) for top in range(0, len(ink_map), 64)]
    values = np.concatenate(strips)[..., 0]
    values[(values == 0) & (ink_map < 0)] = np.nan  # a background that was masked out
    low, high = np.nanpercentile(values[ink_map >= 0], (1, 99))
    paper = values[::3, ::3][ink_map[::3, ::3] < 0]
    high = max(high, np.nanmedian(paper)) if np.isfinite(paper).mean() > 0.5 else high + (high - low) / 3
    shown = np.nan_to_num(255 * (values - low) / max(high - low, 1e-30), nan=255)
    return best, shown.clip(0, 255).astype(np.uint8)

"""Seven numbers for an ink that need no training, as ratios of sums over its pixels.

One ink's hue changes with how thickly it lies, along a curve that depends on the ink and the scanner. Every letter has
thin and thick ink, so the page shows that curve, and each piece's hue is given as it would be at the usual thickness.
"""

import numpy as np
import torch
from torch import Tensor

from inkml.features import pixel_features as columns
from inkml.features.pixel_features import channels, optical_density

#: Two chromaticities of absorption, and two of optical density in the strokes' cores; then the logs of that density,
#: of the stroke width and of the grain.
PROFILE, HUE = 7, slice(0, 4)
CORE = (0.7, 0.95)  # of the darkness nearby
TERMS = 13  # of a pixel: a one, ten measures of its ink's thickness, and two chromaticities
PEAK_AND_WIDE = [4, 9]  # among those: the darkness nearby, and under the widest blur
FORM = 5  # sums for the last three numbers
FAINTEST = 0.05  # summed over the channels; below it a pixel has no hue to speak of
LIKE_HUE = 0.05  # words this near in hue share a curve
RIDGE = 3e-3
# Columns of `colour_sums`, after the four of the hues.
MASS, FORM_SUMS, SCATTER, PEAK, WIDE = slice(4, 6), slice(6, 11), 11, 12, 13


def colour_moments(features: Tensor, pixels: Tensor) -> Tensor:
    """``[sets, FORM + 2 * TERMS**2]`` from ``[sets, samples, FEATURES]``, whose sets stand for ``[sets]`` pixels."""
    of = features.movedim(-1, 0).contiguous()
    sharp, soft, peak = of[columns.SHARP_DARKNESS].clamp(min=0), of[columns.SOFT_DARKNESS], of[columns.PEAK]
    core = ((sharp / peak.clamp(min=0.1) - CORE[0]) / (CORE[1] - CORE[0])).clamp(0, 1)
    thickness = [sharp, sharp * sharp, sharp * peak, peak, peak * peak, soft, soft * soft, *of[columns.AROUND]]
    # Blurred, since JPEG and a sensor's fringes move colour a pixel or two away from its darkness.
    absorption = channels(soft, *of[columns.SOFT_CHROMA])
    moments = [torch.stack([core, core * sharp, core * of[columns.GRAIN], sharp, of[columns.GRADIENT]], 1).sum(-1)]
    for (red, green, blue), weight in ((absorption, sharp), (optical_density(absorption), core)):
        total = (red + green + blue).clamp_(min=FAINTEST)
        hue = (red - green) / total, ((red + green) / 2 - blue) / total
        terms = torch.stack([torch.ones_like(total), *thickness, *hue], 1)
        moments.append(((terms * (weight * total)[:, None]) @ terms.mT).flatten(1))
    return torch.cat(moments, 1) * (pixels[:, None] / features.shape[1])


def colour_sums(moments: np.ndarray, word: np.ndarray) -> np.ndarray:
    """From the `colour_moments` of a page's pieces, which are sorted by ``word``.

    Hue is regressed on thickness within pieces only, so a difference between two pens is never fitted away.
    """
    products = moments[:, FORM:].reshape(-1, 2, TERMS, TERMS)
    totals, mass = products[:, :, :1], products[:, :, 0, 0].clip(1e-6)
    centred = products - totals.mT * (totals / mass[..., None, None])
    levelling = _levelling(centred, totals, word)[word]
    scatter = ((centred[:, 0] @ levelling[:, 0]) * levelling[:, 0]).sum((1, 2))
    hues = (totals @ levelling).reshape(-1, 4)
    return np.column_stack([hues, mass, moments[:, :FORM], scatter, totals[:, 0, 0, PEAK_AND_WIDE]])


def _levelling(centred: np.ndarray, totals: np.ndarray, word: np.ndarray) -> np.ndarray:
    """``[words, 2, TERMS, 2]``: from a pixel's terms to its hue at the usual thickness of the inks like its word's."""
    starts = np.flatnonzero(np.diff(word, prepend=-1))
    centred, totals = (np.add.reduceat(each, starts) for each in (centred, totals))
    red_green, yellow_blue = totals[:, 0, 0, -2:].T / totals[:, 0, 0, 0].clip(1e-6)
    likeness = np.exp(-sum(np.subtract.outer(each, each) ** 2 for each in (red_green, yellow_blue)) / (2 * LIKE_HUE**2))
    centred, totals = (np.tensordot(likeness, each, 1) for each in (centred, totals))
    thickness = centred[..., 1:-2, 1:-2]
    slopes = np.linalg.solve(thickness + np.eye(TERMS - 3) * (RIDGE * thickness + 1e-6), centred[..., 1:-2, -2:])
    usual = totals[..., 1:-2] / totals[..., :1].clip(1e-6)
    return np.concatenate([usual @ slopes, -slopes, np.broadcast_to(np.eye(2), (len(slopes), 2, 2, 2))], 2)


def ink_profile(sums: np.ndarray) -> np.ndarray:
    """``[..., PROFILE]`` from sums of `colour_sums`."""
    mass = sums[..., MASS].clip(1e-3)
    core, core_darkness, grain, darkness, gradient = np.moveaxis(sums[..., FORM_SUMS].clip(1e-3), -1, 0)
    form = np.log(np.stack([mass[..., 1] / core, darkness / gradient, grain / core_darkness], -1))
    return np.concatenate([sums[..., HUE] / mass.repeat(2, -1), form], -1)


def overlap(sums: np.ndarray) -> np.ndarray:
    """The log of the darkness around the strokes over that in them. Strokes that cross or run together raise it."""
    return np.log(sums[..., WIDE].clip(1e-6) / sums[..., PEAK].clip(1e-6))


def hue_scatter(sums: np.ndarray) -> np.ndarray:
    """Log10 of the variance of hue within pieces. It is high where a rule, print or a blot runs through the ink."""
    return np.log10(sums[..., SCATTER].clip(0) / sums[..., MASS.start].clip(1e-3) + 1e-8)

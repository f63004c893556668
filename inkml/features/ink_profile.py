"""Seven numbers for an ink that need no training, as ratios of sums over its pixels."""

import numpy as np
import torch
from torch import Tensor

from inkml.features.pixel_features import GRADIENT, GRAIN, PEAK, SHARP_DARKNESS, channels, optical_density

#: Two chromaticities of absorption, and two of optical density in the strokes' cores; then the logs of that density,
#: of the stroke width and of the grain.
PROFILE, HUE = 7, slice(0, 4)
CORE = (0.7, 0.95)  # of the darkness nearby


def colour_sums(features: Tensor, pixels: Tensor) -> Tensor:
    """``[sets, K]`` from ``[sets, samples, FEATURES]``, whose sets stand for ``[sets]`` pixels."""
    columns = features.movedim(-1, 0).contiguous()
    darkness, absorption = columns[SHARP_DARKNESS].clamp(min=0), channels(*columns[:3])
    core = ((darkness / columns[PEAK].clamp(min=0.1) - CORE[0]) / (CORE[1] - CORE[0])).clamp(0, 1)
    others = torch.stack([core, core * darkness, core * columns[GRAIN], darkness, columns[GRADIENT]])
    terms = torch.cat([absorption * darkness, optical_density(absorption) * core, others])
    return terms.mean(-1).T * pixels[:, None]


def ink_profile(sums: np.ndarray) -> np.ndarray:
    """``[..., PROFILE]`` from sums of `colour_sums`."""
    colours = sums[..., :6].reshape(*sums.shape[:-1], 2, 3)
    red, green, blue = np.moveaxis(colours, -1, 0)
    total = (red + green + blue).clip(1e-3)
    core, core_darkness, grain, darkness, gradient = np.moveaxis(sums[..., 6:].clip(1e-3), -1, 0)
    form = np.log(np.stack([total[..., 1] / core, darkness / gradient, grain / core_darkness], -1))
    return np.concatenate([(red - green) / total, ((red + green) / 2 - blue) / total, form], -1)

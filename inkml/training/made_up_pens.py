"""Pens that do not exist, made by shifting a real word's colour.

A dozen real pens are easy to memorise: an encoder trained on them alone maps a new pen onto the nearest old
one. Having to tell each pen from slightly different copies of itself keeps it sensitive everywhere.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.pixel_features import PROPORTIONAL, SHARP_CHROMA, SHARP_DARKNESS, SOFT_CHROMA, SOFT_DARKNESS

HUE_STEP = (0.007, 0.04)  # from about the spread between one pen's words to the gap between two pens
BLUE_AXIS = 2.5  # blue-yellow varies this much more than red-green
DENSITY_STEP = 0.08
SHARED_HUE = (0.05, 0.1, 0.015, 0.03)
SHARED_DENSITY = 0.08


def shared_change(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """``[*shape, 5]`` changes that stand for another scanner or another family of inks."""
    return torch.randn(*shape, 5, generator=generator) * torch.tensor([*SHARED_HUE, SHARED_DENSITY])


def pen_change(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """``[*shape, 5]`` changes just large enough to count as another pen."""
    normal, uniform = torch.randn(*shape, 5, generator=generator), torch.rand(*shape, 3, generator=generator)
    size = HUE_STEP[0] * (uniform[..., :1] * math.log(HUE_STEP[1] / HUE_STEP[0])).exp()
    hue = functional.normalize(normal[..., :2], dim=-1) * torch.tensor([1, BLUE_AXIS]) * size
    density = (uniform[..., 1:2] < 0.3) * normal[..., 4:].sign() * DENSITY_STEP * (1 + uniform[..., 2:])
    return torch.cat([hue, 0.3 * hue * normal[..., 2:4], density], -1)


def apply_change(features: Tensor, change: Tensor) -> Tensor:
    """Change ``[*, samples, FEATURES]`` in place: hue in full ink, hue in thin ink, and density."""
    change = change[..., None, :]
    for darkness, chroma in ((SHARP_DARKNESS, SHARP_CHROMA), (SOFT_DARKNESS, SOFT_CHROMA)):
        ink = features[..., darkness, None]
        features[..., chroma] += ink * (change[..., :2] + 2 * (1 - ink) * change[..., 2:4])
    features[..., PROPORTIONAL] *= change[..., 4:].exp()
    return features


def colourfulness(features: Tensor) -> Tensor:
    """``[*, 1]``, from 0.6 for black to 1 for blue. Black pens differ less, and so do one black pen's words."""
    return (0.6 + 2 * features[..., SOFT_CHROMA].mean(-2).norm(dim=-1, keepdim=True)).clamp(max=1)

"""Colour and texture histograms after Gorai et al., as far as Dansena et al. describe them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import pad_edges
from inkml.features.strokes import luma

BINS = 32
RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
GABOR_WAVELENGTH, GABOR_SIGMA, GABOR_RADIUS = 8.0, 3.0, 7


def local_binary_pattern(planes: Tensor) -> Tensor:
    """Codes 0-255: one bit for each of the eight neighbours that is at least as bright."""
    height, width = planes.shape[-2:]
    padded = pad_edges(planes, 1)
    bits = [(padded[..., y : y + height, x : x + width] >= planes) * (1 << bit) for bit, (y, x) in enumerate(RING)]
    return torch.stack(bits).sum(0)


def gabor_energy(grey: Tensor) -> Tensor:
    """``[4, H, W]`` response magnitudes at 0, 45, 90 and 135 degrees."""
    x = torch.arange(-GABOR_RADIUS, GABOR_RADIUS + 1.0, device=grey.device)
    y, angle = x[:, None], torch.arange(4, device=grey.device)[:, None, None] * math.pi / 4
    phase = (x * angle.cos() + y * angle.sin()) * 2 * math.pi / GABOR_WAVELENGTH
    envelope = torch.exp(-(x**2 + y**2) / (2 * GABOR_SIGMA**2))
    kernels = torch.cat([phase.cos(), phase.sin()]) * envelope / envelope.sum()
    kernels -= kernels.mean((1, 2), keepdim=True)
    return torch.hypot(*functional.conv2d(pad_edges(grey[None], GABOR_RADIUS), kernels[:, None]).chunk(2))


def texture_histograms(crop: Tensor, mask: Tensor) -> Tensor:
    """``[12, BINS]`` over the ink: red, green, blue and grey, their binary patterns, and four Gabor energies."""
    planes = torch.cat([crop, luma(crop)[None]])
    images = torch.cat([planes, local_binary_pattern(planes), 4 * gabor_energy(planes[3])])
    bins = (images[:, mask] * BINS / 256).long().clamp(0, BINS - 1)
    return functional.one_hot(bins, BINS).sum(1) / mask.sum().clamp(min=1)

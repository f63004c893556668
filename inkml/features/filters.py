"""Small image filters on ``[*, H, W]`` tensors. None is a convolution, so TF32 and autocast leave them alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def pad_edges(image: Tensor, margin: int) -> Tensor:
    flat = image.reshape(1, -1, *image.shape[-2:])
    return functional.pad(flat, (margin,) * 4, mode="replicate").view(
        *image.shape[:-2], -1, image.shape[-1] + 2 * margin
    )


def blur(image: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that repeats the edge pixels."""
    radius = math.ceil(2.5 * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    image, total = pad_edges(image, radius), sum(taps)
    for dim in (-2, -1):
        first, *shifted = image.unfold(dim, image.shape[dim] - 2 * radius, 1).transpose(dim - 1, -1).unbind(-1)
        blurred = first * (taps[0] / total)
        for each, tap in zip(shifted, taps[1:], strict=True):
            blurred.add_(each, alpha=tap / total)
        image = blurred
    return image


def _sweep(image: Tensor, rows: int, columns: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine each pixel's neighbourhood in a logarithmic number of passes."""
    for dim, radius in ((-2, rows), (-1, columns)):
        if radius == 0:
            continue
        edge = list(image.shape)
        edge[dim] = radius
        image = torch.cat([image.narrow(dim, 0, 1).expand(edge), image, image.narrow(dim, -1, 1).expand(edge)], dim)
        covered = 1
        while covered <= 2 * radius:
            step = min(covered, 2 * radius + 1 - covered)
            size = image.shape[dim] - step
            image = combine(image.narrow(dim, 0, size), image.narrow(dim, step, size))
            covered += step
    return image


def dilate(image: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """The maximum within ``rows`` and ``columns`` pixels."""
    return _sweep(image, rows, rows if columns is None else columns, torch.maximum)


def erode(image: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """The minimum within ``rows`` and ``columns`` pixels."""
    return _sweep(image, rows, rows if columns is None else columns, torch.minimum)


def box_mean(image: Tensor, radius: int) -> Tensor:
    """The mean within ``radius`` pixels, over the part of that square that is inside the image."""
    for dim in (-2, -1):
        size = image.shape[dim]
        centre = torch.arange(size, device=image.device)
        low, high = (centre - radius).clamp(min=0), (centre + radius + 1).clamp(max=size)
        running = torch.cat([torch.zeros_like(image.narrow(dim, 0, 1)), image.cumsum(dim)], dim)
        count = high - low if dim == -1 else (high - low)[:, None]
        image = (running.index_select(dim, high) - running.index_select(dim, low)) / count
    return image


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Bilinear resampling of ``[C, H, W]``, averaging when it shrinks."""
    rows = image.shape[1]
    if height < rows or width < image.shape[2]:
        return functional.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]
    # Blending whole rows is several times faster than interpolating each pixel.
    wide = functional.interpolate(image, width, mode="linear")
    place = ((torch.arange(height, device=image.device) + 0.5) * (rows / height) - 0.5).clamp_(0, rows - 1)
    above = place.long()
    below = wide.index_select(1, (above + 1).clamp_(max=rows - 1))
    return wide.index_select(1, above).lerp_(below, (place - above).to(image.dtype)[:, None])

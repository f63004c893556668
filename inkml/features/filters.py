"""Small image filters on ``[*, H, W]`` tensors. None is a convolution, so TF32 and autocast leave them alone."""

import math
from collections.abc import Callable
from itertools import cycle

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.ops.devices import upload


def pad_edges(image: Tensor, margin: int) -> Tensor:
    flat = image.reshape(1, -1, *image.shape[-2:])
    return functional.pad(flat, (margin,) * 4, mode="replicate").view(
        *image.shape[:-2], -1, image.shape[-1] + 2 * margin
    )


def as_float(mask: Tensor) -> Tensor:
    """A CPU converts bytes six times as fast as booleans."""
    return mask.view(torch.uint8).float()


def _blend_rows(image: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """``[*, H, W]`` to ``[*, R, W]`` in one pass: weighted sums of ``[R, taps]`` rows, repeating the edges."""
    height, width = image.shape[-2:]
    planes = torch.arange(0, image.shape[:-1].numel(), height, device=image.device)
    index = (planes[:, None, None] + rows.clamp(0, height - 1)).flatten(0, 1)
    weights = weights.to(image.dtype).expand(len(planes), *rows.shape).flatten(0, 1)
    blended = functional.embedding_bag(index, image.reshape(-1, width), mode="sum", per_sample_weights=weights)
    return blended.view(*image.shape[:-2], len(rows), width)


def blur(image: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that repeats the edge pixels."""
    radius, (height, width) = math.ceil(2.5 * sigma), image.shape[-2:]
    taps = torch.arange(-radius, radius + 1, dtype=image.dtype).square_().mul_(-0.5 / sigma**2).softmax(0)
    rows = torch.arange(-radius, height + radius, device=image.device).unfold(0, len(taps), 1)
    left, right = (edge.expand(*image.shape[:-1], radius) for edge in (image[..., :1], image[..., -1:]))
    image = _blend_rows(torch.cat([left, image, right], -1), rows, upload(taps, image.device))
    first, *others = taps.tolist()
    blurred = image[..., :width] * first
    for shift, tap in enumerate(others, 1):
        blurred.add_(image[..., shift : shift + width], alpha=tap)
    return blurred


def _sweep(image: Tensor, rows: int, columns: int, combine: Callable[..., Tensor]) -> Tensor:
    """Combine each pixel's neighbourhood in a logarithmic number of passes, between two buffers."""
    buffers = cycle(torch.empty_like(image) for _ in range(2))
    for dim, radius in ((-2, rows), (-1, columns)):
        size, covered = image.shape[dim], 0
        radius = min(radius, size - 1)
        # Each pixel takes in the ``radius`` after it, and then does the same with what lies that far back.
        while covered < radius:
            step, out = min(covered + 1, radius - covered), next(buffers)
            rest = size - step
            combine(image.narrow(dim, 0, rest), image.narrow(dim, step, rest), out=out.narrow(dim, 0, rest))
            out.narrow(dim, rest, step).copy_(image.narrow(dim, rest, step))
            image, covered = out, covered + step
        if radius > 0:
            rest, out = size - radius, next(buffers)
            combine(image.narrow(dim, 0, rest), image.narrow(dim, radius, rest), out=out.narrow(dim, radius, rest))
            combine(image.narrow(dim, 0, 1), image.narrow(dim, 0, radius), out=out.narrow(dim, 0, radius))
            image = out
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
    pairs = place.long()[:, None] + torch.arange(2, device=image.device)
    return _blend_rows(wide, pairs, 1 - (pairs - place[:, None]).abs_())


def planes_of(pixels: np.ndarray) -> np.ndarray:
    """``[H, W, 3]`` to ``[3, H, W]``."""
    planes = np.empty((3, *pixels.shape[:2]), pixels.dtype)
    cv2.split(pixels, list(planes))
    return planes

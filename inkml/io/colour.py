"""Stored samples to what a viewer shows: upright, in sRGB, on white paper."""

from functools import lru_cache
from typing import Literal

import imagecodecs
import numpy as np

from inkml.io.page import as_integers

Space = Literal["gray", "rgb", "cmyk", "lab"]


def to_srgb(pixels: np.ndarray, space: Space, profile: bytes | None = None, premultiplied: bool = False) -> np.ndarray:
    """``[H, W, 1 or 3]``. A channel after the space's own is alpha, and a broken profile is ignored, as by viewers."""
    channels = {"gray": 1, "cmyk": 4}.get(space, 3)
    pixels = np.atleast_3d(pixels)
    profile = imagecodecs.cms_profile("lab4") if space == "lab" else profile
    profile = profile if profile and space != "gray" and _changes_colours(profile, space) else None
    if pixels.shape[2] == channels and space != "cmyk" and not profile:
        return pixels
    pixels = as_integers(pixels)
    white = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :channels], pixels[..., channels : channels + 1]
    opacity = alpha / np.float32(white) if alpha.size and alpha.min() < white else None
    if opacity is not None and premultiplied:
        colour = (colour / opacity.clip(1e-9) + 0.5).clip(0, white).astype(pixels.dtype)
    if profile:
        colour = _converted(colour, space, profile)
    if colour.shape[2] == 4:
        colour = ((white - colour[..., :3]) * (1 - colour[..., 3:] / np.float32(white)) + 0.5).astype(pixels.dtype)
    if opacity is not None:
        colour = (colour * opacity + (white * (1 - opacity) + 0.5)).astype(pixels.dtype)
    return colour


def _converted(pixels: np.ndarray, space: Space, profile: bytes) -> np.ndarray:
    return imagecodecs.cms_transform(
        np.ascontiguousarray(pixels), profile, imagecodecs.cms_profile("srgb"), colorspace=space, outcolorspace="rgb"
    )


@lru_cache(maxsize=8)
def _changes_colours(profile: bytes, space: Space) -> bool:
    """False if it is broken, or only says sRGB, as most do. Converting takes longer than decoding."""
    probe = np.random.default_rng(0).integers(0, 256, (16, 16, 4 if space == "cmyk" else 3), np.uint8)
    try:
        shown = _converted(probe, space, profile)
    except imagecodecs.CmsError:
        return False
    return space != "rgb" or np.abs(shown - probe.astype(int)).max() > 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]

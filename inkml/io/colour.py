"""Stored samples to what a viewer shows: upright, in sRGB, on white paper."""

from functools import lru_cache
from typing import Literal

import imagecodecs
import numpy as np

from inkml.io.page import as_integers

Space = Literal["gray", "rgb", "cmyk", "lab"]
WORTH_A_TABLE, STRIP = 2_000_000, 1 << 17  # pixels
FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each EXIF orientation, after any transposing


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
        is_large = space == "rgb" and colour.dtype == np.uint8 and colour.size > 3 * WORTH_A_TABLE
        colour = _converted_by_table(colour, profile) if is_large else _converted(colour, space, profile)
    if colour.shape[2] == 4:
        colour = ((white - colour[..., :3]) * (1 - colour[..., 3:] / np.float32(white)) + 0.5).astype(pixels.dtype)
    if opacity is not None:
        colour = (colour * opacity + (white * (1 - opacity) + 0.5)).astype(pixels.dtype)
    return colour


def _converted(pixels: np.ndarray, space: Space, profile: bytes) -> np.ndarray:
    return imagecodecs.cms_transform(
        np.ascontiguousarray(pixels), profile, imagecodecs.cms_profile("srgb"), colorspace=space, outcolorspace="rgb"
    )


def _converted_by_table(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """`_converted` for 8-bit RGB. A page has few colours, and looking one up is several times faster."""
    import cv2

    def packed(rgb: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4")

    table, sample = np.zeros(1 << 24, "<u4"), np.ascontiguousarray(pixels[::8, ::8])
    table[packed(sample) & 0xFFFFFF] = packed(_converted(sample, "rgb", profile))  # opaque, and so never 0
    shown, rows, unknown = np.empty(pixels.shape, np.uint8), 1 + STRIP // pixels.shape[1], []
    for top in range(0, len(pixels), rows):
        found = table.take(packed(pixels[top : top + rows]) & 0xFFFFFF)
        cv2.cvtColor(found.view(np.uint8), cv2.COLOR_RGBA2RGB, shown[top : top + rows])
        unknown.append(np.flatnonzero(found == 0) + top * pixels.shape[1])
    if len(places := np.concatenate(unknown)):
        shown.reshape(-1, 3)[places] = _converted(pixels.reshape(1, -1, 3).take(places, 1), "rgb", profile)[0]
    return shown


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
    if orientation in range(2, 9) and pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size:
        import cv2  # which copies far faster than every later step would read a turned view

        pixels = cv2.transpose(pixels) if orientation in (5, 6, 7, 8) else pixels
        return cv2.flip(pixels, FLIPS[orientation]) if orientation in FLIPS else pixels
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]

"""A page in memory, whatever file it came from."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from inkml.records import Box, InputError
from inkml.settings import Settings

MAX_PIXELS = 150_000_000
MAX_VALUES = 2_000_000_000
MAX_BANDS = 2048
MAX_PAGES = 5000


@dataclass(frozen=True)
class Page:
    """``pixels`` is ``[H, W, bands]``. A scan has one band or three; integers span their type's range."""

    pixels: np.ndarray
    is_cube: bool
    wavelengths: np.ndarray | None = None  # nm
    no_data: tuple[float, ...] = ()  # values that mark a gap
    bad_bands: tuple[int, ...] = ()  # those that the file says not to use
    dark: np.ndarray | None = None  # references, shaped like the pixels
    full: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> Page:
        """Grey and RGB arrays are scans, and others are cubes."""
        if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
            raise InputError(f"expected a numeric [H, W] or [H, W, bands] array, got {array.dtype} {list(array.shape)}")
        array = array if array.ndim == 3 else array[..., None]
        check_size(*array.shape)
        return cls(array, is_cube=array.shape[2] not in (1, 3))

    def as_kind(self, kind: str) -> Page:
        if kind == "scan" and self.pixels.shape[2] not in (1, 3):
            raise InputError(f"a scan has 1 or 3 bands, but this has {self.pixels.shape[2]}; leave out kind=scan")
        if kind == "cube" or (kind == "auto" and self.is_cube):
            return replace(self, is_cube=True)
        return replace(self, pixels=as_integers(self.pixels), is_cube=False)

    def check_box(self, box: Box) -> None:
        height, width = self.pixels.shape[:2]
        if box.x0 >= box.x1 or box.y0 >= box.y1:
            raise InputError(f"box {box} is empty: expected x0 < x1 and y0 < y1")
        if box.x0 < 0 or box.y0 < 0 or box.x1 > width or box.y1 > height:
            raise InputError(f"box {box} lies outside the {width} x {height} page")

    def crop(self, box: Box) -> Page:
        self.check_box(box)
        arrays = {name: array for name in ("pixels", "dark", "full") if (array := getattr(self, name)) is not None}
        return replace(self, **{name: array[box.slices] for name, array in arrays.items()})

    def with_references(self, white: np.ndarray | None = None, dark: np.ndarray | None = None) -> Page:
        """A reference of another height is averaged over its rows, as for a line-scan camera."""

        def spread(reference: np.ndarray | None, name: str) -> np.ndarray | None:
            if reference is None or reference.shape == self.pixels.shape:
                return reference
            # A reference shows no marks, so only the cube can tell which of an array's axes are which.
            for turned in map(reference.transpose, permutations(range(3))):
                if turned.shape == self.pixels.shape:
                    return turned
                if turned.shape[1:] == self.pixels.shape[1:]:
                    return np.broadcast_to(turned.mean(0, np.float32), self.pixels.shape)
            raise InputError(
                f"the {name} reference is {list(reference.shape)}, but the cube is {list(self.pixels.shape)}"
            )

        return replace(self, full=spread(white, "white"), dark=spread(dark, "dark"))

    def values(self, rows: slice, bands: np.ndarray | list[int]) -> np.ndarray:
        """Float32 ``[rows, W, bands]``, corrected by the references, with NaN where nothing was recorded."""
        chosen = slice(None) if np.array_equal(bands, np.arange(self.pixels.shape[2])) else bands
        values = np.array(self.pixels[rows][..., chosen], np.float32, order="C")
        for gap in filter(None, self.no_data):  # 0 is also the paper of a processed cube
            # Headers round the largest float.
            values[np.abs(values) > 1e38 if abs(gap) > 1e38 else values == np.float32(gap)] = np.nan
        if self.bad_bands:
            values[..., np.isin(bands, self.bad_bands)] = np.nan
        dark = 0 if self.dark is None else self.dark[rows][..., chosen].astype(np.float32)
        if self.dark is not None:
            values -= dark
        if self.full is not None:
            span = self.full[rows][..., chosen].astype(np.float32) - dark
            values /= np.where(span > 0, span, np.nan)
        release(self.pixels)
        return values

    @cached_property
    def white(self) -> float:
        """The value of full white."""
        is_full_range = self.pixels.dtype in (np.uint8, np.uint16)
        return np.iinfo(self.pixels.dtype).max if is_full_range else _white_of(self.pixels)

    def rgb(self, box: Box | None = None) -> np.ndarray:
        """A scan, or a box of it, as ``[H, W, 3]`` on a 0-255 scale: uint8 if it was, else float32."""
        pixels = self.crop(box).pixels if box else self.pixels
        if pixels.dtype != np.uint8:
            pixels = (pixels.astype(np.float32) / np.float32(self.white / 255)).clip(0, 255)
        return np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels

    def picture(self, usable: np.ndarray | None = None) -> np.ndarray:
        """``[H, W, 3]`` uint8. A cube shows the bands nearest to red, green and blue, or three over its range."""
        if not self.is_cube:
            return (
                self.pixels
                if self.pixels.dtype == np.uint8 and self.pixels.shape[2] == 3
                else self.rgb().astype(np.uint8)
            )
        usable = np.arange(self.pixels.shape[2]) if usable is None else usable
        usable = good if len(good := np.setdiff1d(usable, self.bad_bands)) else usable
        bands = usable if len(usable) == 3 else usable[[int(share * len(usable)) for share in (0.7, 0.45, 0.15)]]
        if self.wavelengths is not None and self.wavelengths.min() < 500:
            bands = usable[np.abs(self.wavelengths[usable, None] - (620, 545, 460)).argmin(0)]
        shown = np.empty((*self.pixels.shape[:2], 3), np.float32)
        for top in range(0, len(shown), 32):
            shown[top : top + 32] = np.nan_to_num(self.values(slice(top, top + 32), bands), posinf=0, neginf=0)
        blank = ~shown.any(2)
        white = 3 * shown.max() if blank.mean() > 0.4 else np.percentile(shown[::4, ::4], 95, (0, 1))
        shown[blank] = white
        return (250 * shown / np.maximum(white, 1e-12)).clip(0, 255).astype(np.uint8)


class Pages(NamedTuple):
    """An open file. ``read`` takes a page's number, from 0."""

    length: int
    read: Callable[[int, Settings], Page]
    may_be_bands: bool = False  # of one cube, with kind=cube


def thinned(pixels: np.ndarray) -> np.ndarray:
    """At most about 100,000 pixels, on an even grid."""
    step = 1 + int((pixels.shape[0] * pixels.shape[1] / 100_000) ** 0.5)
    return pixels[::step, ::step]


def _white_of(pixels: np.ndarray) -> int:
    """Paper is bright, so the values show the scale that the type does not: 1, or that of 8 to 32 bits."""
    low, top = float(pixels.min()), float(pixels.max())
    if not np.isfinite(low + top):
        raise InputError("the scan holds NaN or infinite values")
    if low < -0.2 * top:
        raise InputError(f"a scan's values start at 0, but these run from {low:.3g} to {top:.3g}; undo any normalising")
    slack = 1.2 if pixels.dtype.kind == "f" else 1  # resampling overshoots
    scales = (2**bits - 1 for bits in (8, 10, 12, 14, 16, 31, 32) if top <= slack * (2**bits - 1))
    return 1 if top <= 2 else next(scales, int(top))


def as_integers(pixels: np.ndarray) -> np.ndarray:
    """A scan as uint8 or uint16 over the type's whole range. Floats that were made from 8-bit pixels give those."""
    if pixels.dtype == np.uint8:
        return pixels
    white = _white_of(pixels)
    if pixels.dtype == np.uint16 and white == 65535:
        return pixels
    sample = thinned(pixels).astype(np.float32)
    is_bfloat16 = not (sample.view(np.uint32) & 0xFFFF).any()  # whose steps are as coarse as those of 8 bits
    sample *= 255 / white
    dtype = np.uint8 if is_bfloat16 or np.abs(sample - sample.round()).max() < 0.07 else np.uint16
    scaled = np.multiply(pixels, np.float32(np.iinfo(dtype).max / white), dtype=np.float32, order="C")
    return np.rint(scaled, out=scaled).clip(0, np.iinfo(dtype).max, out=scaled).astype(dtype)


def check_size(height: int, width: int, bands: int) -> None:
    """Refuse a page from its header, before any pixel is decoded."""
    if min(height, width, bands) < 1:
        raise InputError(f"the page is empty: {width} x {height} pixels, {bands} bands")
    if height * width > MAX_PIXELS or bands > MAX_BANDS or height * width * bands > MAX_VALUES:
        raise InputError(
            f"{width} x {height} pixels with {bands} bands is past the limit of "
            f"{MAX_PIXELS:,} pixels, {MAX_BANDS} bands or {MAX_VALUES:,} values"
        )


def release(array: Any) -> None:
    """Drop what has been read of a mapped file from this process's memory. It is read again if needed."""
    while array is not None and not isinstance(array, mmap.mmap):
        if isinstance(array, np.memmap) and array.mode != "r":
            return
        array = getattr(array, "base", None)
    if array is not None and hasattr(mmap, "MADV_DONTNEED"):
        array.madvise(mmap.MADV_DONTNEED)

"""A page in memory, whatever file it came from."""

import mmap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from inkml.records import Box, InputError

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
    no_data: float | None = None
    jpeg_step: float | None = None  # mean quantisation step of the coarse colour frequencies
    dark: np.ndarray | None = None  # references, shaped like the pixels
    full: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> "Page":
        """Grey and RGB arrays are scans, and others are cubes."""
        if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
            raise InputError(f"expected a numeric [H, W] or [H, W, bands] array, got {array.dtype} {list(array.shape)}")
        array = array if array.ndim == 3 else array[..., None]
        check_size(*array.shape)
        return cls(array, is_cube=array.shape[2] not in (1, 3))

    def as_kind(self, kind: str) -> "Page":
        if kind == "scan" and self.pixels.shape[2] not in (1, 3):
            raise InputError(f"a scan has 1 or 3 bands, but this has {self.pixels.shape[2]}; leave out kind=scan")
        return self if kind == "auto" else replace(self, is_cube=kind == "cube")

    def check_box(self, box: Box) -> None:
        height, width = self.pixels.shape[:2]
        if box.x0 >= box.x1 or box.y0 >= box.y1:
            raise InputError(f"box {box} is empty: expected x0 < x1 and y0 < y1")
        if box.x0 < 0 or box.y0 < 0 or box.x1 > width or box.y1 > height:
            raise InputError(f"box {box} lies outside the {width} x {height} page")

    def crop(self, box: Box) -> "Page":
        self.check_box(box)
        arrays = {name: array for name in ("pixels", "dark", "full") if (array := getattr(self, name)) is not None}
        return replace(self, **{name: array[box.slices] for name, array in arrays.items()})

    def with_references(self, white: np.ndarray | None = None, dark: np.ndarray | None = None) -> "Page":
        """A reference of another height is averaged over its rows, as for a line-scan camera."""

        def spread(reference: np.ndarray | None, name: str) -> np.ndarray | None:
            if reference is None or reference.shape == self.pixels.shape:
                return reference
            if reference.shape[1:] != self.pixels.shape[1:]:
                raise InputError(
                    f"the {name} reference is {list(reference.shape)}, but the cube is {list(self.pixels.shape)}"
                )
            return np.broadcast_to(reference.mean(0, np.float32), self.pixels.shape)

        return replace(self, full=spread(white, "white"), dark=spread(dark, "dark"))

    def values(self, rows: slice, bands: np.ndarray | list[int]) -> np.ndarray:
        """Float32 ``[rows, W, bands]``, corrected by the references, with NaN where nothing was recorded."""
        chosen = slice(None) if np.array_equal(bands, np.arange(self.pixels.shape[2])) else bands
        values = np.array(self.pixels[rows][..., chosen], np.float32, order="C")
        if self.no_data:
            values[values == np.float32(self.no_data)] = np.nan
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
        """The value of full white: 255 or 65535 as the type or the values suggest, or else 1."""
        if self.pixels.dtype.kind == "u" and self.pixels.dtype.itemsize <= 2:
            return np.iinfo(self.pixels.dtype).max
        if not np.isfinite(self.pixels).all():
            raise InputError("the scan holds NaN or infinite values")
        top = float(self.pixels.max())
        return 65535 if top > 300 else 255 if top > 2 else 1

    def rgb(self, box: Box | None = None) -> np.ndarray:
        """A scan, or a box of it, as ``[H, W, 3]`` on a 0-255 scale: uint8 if it was, else float32."""
        return self._as_rgb(self.crop(box).pixels if box else self.pixels)

    def sample(self) -> np.ndarray:
        """``[N, 3]``: a thinned-out `rgb`."""
        step = 1 + int((self.pixels.shape[0] * self.pixels.shape[1] / 100_000) ** 0.5)
        return self._as_rgb(self.pixels[::step, ::step]).reshape(-1, 3)

    def _as_rgb(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8:
            pixels = (pixels.astype(np.float32) / np.float32(self.white / 255)).clip(0, 255)
        return np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels

    def picture(self) -> np.ndarray:
        """``[H, W, 3]`` uint8. A cube shows the bands nearest to red, green and blue, or three over its range."""
        if not self.is_cube:
            return (
                self.pixels
                if self.pixels.dtype == np.uint8 and self.pixels.shape[2] == 3
                else self.rgb().astype(np.uint8)
            )
        count = self.pixels.shape[2]
        bands = [0, 1, 2] if count == 3 else [int(share * count) for share in (0.7, 0.45, 0.15)]
        if self.wavelengths is not None and self.wavelengths.min() < 500:
            bands = [int(np.abs(self.wavelengths - colour).argmin()) for colour in (620, 545, 460)]
        shown = np.empty((*self.pixels.shape[:2], 3), np.float32)
        for top in range(0, len(shown), 32):
            shown[top : top + 32] = np.nan_to_num(self.values(slice(top, top + 32), bands), posinf=0, neginf=0)
        blank = ~shown.any(2)
        white = 3 * shown.max() if blank.mean() > 0.4 else np.percentile(shown[::4, ::4], 95, (0, 1))
        shown[blank] = white
        return (250 * shown / np.maximum(white, 1e-12)).clip(0, 255).astype(np.uint8)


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

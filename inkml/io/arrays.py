"""Arrays, which do not say what their axes and channels are."""

from typing import Literal

import numpy as np

from inkml.io.colour import to_srgb
from inkml.io.page import Page, thinned
from inkml.records import InputError

SCAN_CHANNELS = (1, 2, 3, 4)  # grey or RGB, with or without alpha


def page_of_array(array: np.ndarray, kind: str) -> Page:
    """Channels or bands may come last or first, after a batch axis of length one."""
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    page = Page.of(bands_last(array))
    channels = page.pixels.shape[2]
    if kind == "cube" or channels not in (2, 4):
        return page
    if kind == "auto" and last_channel(page.pixels) != "alpha":
        raise InputError(
            f"{list(array.shape)} could be a scan with transparency or a cube of {channels} bands; "
            "set kind=scan or kind=cube"
        )
    return Page.of(to_srgb(page.pixels, "rgb" if channels == 4 else "gray"))


def last_channel(pixels: np.ndarray) -> Literal["alpha", "band", "unclear"]:
    """A band shows the same marks as the other channels, and alpha is mostly all or nothing."""
    values = np.nan_to_num(thinned(pixels).reshape(-1, pixels.shape[2]).astype(np.float32))
    last, others = values[:, -1], values[:, :-1].mean(1)
    if last.min() == last.max():
        return "alpha" if last[0] >= others.max() or not last[0] else "unclear"
    between = (last > 0) & (last < last.max())
    if between.mean() > 0.002 and _correlation(last[between], others[between]) > 0.5:
        return "band"
    return "alpha" if between.mean() < 0.5 and last.max() in (1, 255, 65535) else "unclear"


def bands_last(array: np.ndarray, usual: int = 2) -> np.ndarray:
    """The bands are on the ``usual`` axis, unless the slices along a shorter one look much more like one scene."""
    if array.ndim != 3 or not array.size or array.dtype.kind not in "buif":
        return array
    shorter = [axis for axis in range(3) if array.shape[axis] < array.shape[usual]]
    if not shorter or array.shape[usual] in SCAN_CHANNELS:
        return np.moveaxis(array, usual, 2)
    if len(array) in SCAN_CHANNELS:
        return np.moveaxis(array, 0, 2)
    sample = array[tuple(slice(None, None, 1 + side // 96) for side in array.shape)].astype(np.float64)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    sample = sample.clip(*np.quantile(sample, (0.005, 0.995)))  # no-data values
    likeness = {axis: _likeness(np.moveaxis(sample, axis, 0)) for axis in shorter}
    likeness[usual] = _likeness(np.moveaxis(sample, usual, 0)) + 0.2
    return np.moveaxis(array, max(likeness, key=likeness.__getitem__), 2)


def _likeness(slices: np.ndarray) -> float:
    """The median correlation of slices a little apart, less what whole rows and columns share."""
    slices = slices - slices.mean(1, keepdims=True)
    slices -= slices.mean(2, keepdims=True)
    apart = max(1, len(slices) // 6)
    return float(np.median([_correlation(a, b) for a, b in zip(slices, slices[apart:], strict=False)] or 0))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(np.vdot(a, b) / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30))

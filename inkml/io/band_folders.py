"""Cubes that come as one grey picture a band. Is a folder of pictures one cube, or many scans?"""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from inkml.io.formats import open_pages
from inkml.io.images import open_image
from inkml.io.page import MAX_BANDS, Page, check_size
from inkml.records import InputError
from inkml.settings import Settings

FEWEST_BANDS = 4
SHARED_EDGES = 0.97
NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def stack_bands(count: int, band: Callable[[int], tuple[str, Page]]) -> Page:
    """``band`` gives each one's name and picture."""
    bands: list[np.ndarray] = []
    for name, page in map(band, range(count)):
        pixels = page.pixels
        check_size(pixels.shape[0], pixels.shape[1], count)
        if (pixels[..., 1:] != pixels[..., :1]).any():
            raise InputError(f"{name} is in colour, but a band must be grey")
        if bands and (pixels.shape[:2], pixels.dtype) != (bands[0].shape, bands[0].dtype):
            raise InputError(
                f"{name} is {pixels.dtype} {list(pixels.shape[:2])}, "
                f"but the first band is {bands[0].dtype} {list(bands[0].shape)}"
            )
        bands.append(pixels[..., 0])
    return Page(np.stack(bands, -1), is_cube=True)


def read_bands(paths: list[Path]) -> Page:
    def band(at: int) -> tuple[str, Page]:
        with open_pages(paths[at]) as pages:
            if pages.length > 1:
                raise InputError(f"band {paths[at].name} holds {pages.length} pages")
            return f"band {paths[at].name}", pages.read(0, Settings(kind="cube"))

    return stack_bands(len(paths), band)


def bands_among(pictures: list[Path], asked_for: bool) -> list[Path]:
    """The bands in order, without any preview, or none if the pictures are no cube.

    Bands are grey. Unless a cube was asked for, they also have one size, and the same marks in the same places.
    """
    fewest = 2 if asked_for else FEWEST_BANDS
    if not fewest <= len(pictures) <= MAX_BANDS:
        return []
    pictures = sorted(pictures, key=by_number)
    ((pattern, count),) = Counter(map(_pattern, pictures)).most_common(1)
    series = [each for each in pictures if _pattern(each) == pattern] if 2 * count > len(pictures) else []
    middle = (series or pictures)[max(len(series or pictures) // 2 - 1, 0) :][:3]
    pair = [(path, band) for path in middle[:2] if (band := _as_band(path)) is not None]
    pair += [(path, band) for path in middle[2:] if len(pair) == 1 and (band := _as_band(path)) is not None]
    if len(pair) < 2 or not (asked_for or _show_one_scene([band for _, band in pair])):
        return []
    size = _size(pair[0][0])
    if not asked_for and any(_size(each) not in (size, None) for each in series):
        return []
    # One of a numbered series is a band even if it is damaged, so that the cube is not read without it.
    bands = [each for each in pictures if each in series or (_size(each) == size and _as_band(each) is not None)]
    return bands if len(bands) >= max(fewest, len(pictures) / 2) else []


def is_preview(picture: Path, band: Path) -> bool:
    """It has the bands' shape and is no larger. Any other picture beside them is a scan."""
    own, bands = _size(picture), _size(band)
    return bool(own and bands and own[0] <= bands[0] and abs(own[0] * bands[1] / bands[0] - own[1]) <= 1.5)


def by_number(path: Path) -> list[str | float]:
    """A sort key that puts ``2.png`` before ``10.png``."""
    return [float(part) if i % 2 else part.lower() for i, part in enumerate(NUMBER.split(path.stem))]


def _pattern(path: Path) -> str:
    return NUMBER.sub("#", path.name.lower())


def _header(path: Path) -> Image.Image | None:
    try:
        with path.open("rb") as stream:
            return open_image(stream)
    except OSError, ValueError, SyntaxError:
        return None


def _size(path: Path) -> tuple[int, int] | None:
    return image.size if (image := _header(path)) else None


def _as_band(path: Path) -> np.ndarray | None:
    """Some tools save a grey band as RGB, but a colour JPEG is not decoded to find that out."""
    if (image := _header(path)) is None or (image.mode, image.format) == ("RGB", "JPEG"):
        return None
    try:
        return read_bands([path]).pixels
    except Exception:  # decoders raise every type there is
        return None


def _show_one_scene(pair: list[np.ndarray]) -> bool:
    import cv2

    if pair[0].shape != pair[1].shape or pair[0].shape[1] < 3 or np.array_equal(pair[0], pair[1]):
        return False
    smooth = cv2.GaussianBlur(np.dstack(pair).astype(np.float32), (0, 0), 1.5)
    edges = (smooth[:, 2:] - smooth[:, :-2]).reshape(-1, 2)
    # Two copies of one form share their print, but not their writing.
    strong = edges[(np.abs(edges) > np.quantile(np.abs(edges), 0.98, 0)).any(1)] / edges.std(0).clip(1e-9)
    shared = (strong.prod(1) > 0) & (np.abs(strong).min(1) > 0.25 * np.abs(strong).max(1))
    return bool(len(strong) and shared.mean() > SHARED_EDGES)

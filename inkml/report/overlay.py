"""A page with its inks marked."""

import cv2
import numpy as np

from inkml.records import PageResult
from inkml.report.colours import ink_colour

SMALL_PAGE = 1200


def _rgb(ink: int | None) -> tuple[int, ...]:
    return tuple(bytes.fromhex(ink_colour(ink)[1:]))


def overlay(result: PageResult) -> np.ndarray:
    """``[H, W, 3]``, with each region outlined and numbered. Small pages are enlarged."""
    if result.picture is None:
        raise ValueError("this result holds no picture of its page")
    picture = np.array(result.picture, order="C")
    if result.spectra is not None and result.ink_map is not None:  # in a cube, single pixels are judged
        for ink in range(len(result.spectra)):
            picture[result.ink_map == ink] = _rgb(ink)
    zoom = max(1, min(8, -(-SMALL_PAGE // max(picture.shape))))
    picture = picture.repeat(zoom, 0).repeat(zoom, 1)
    line = max(1, round(max(picture.shape) / 800))
    for number, region in enumerate(result.regions, 1):
        x0, y0, x1, y1 = (zoom * value for value in region.box)
        cv2.rectangle(picture, (x0, y0), (x1, y1), _rgb(region.ink), line)
        corner = (x0, max(8 * line, y0 - 2 * line))
        cv2.putText(
            picture, str(number), corner, cv2.FONT_HERSHEY_SIMPLEX, 0.3 * line, _rgb(region.ink), 1, cv2.LINE_AA
        )
    return picture


def crop(result: PageResult, region: int) -> np.ndarray:
    assert result.picture is not None
    return result.picture[result.regions[region].box.slices]


def fit_within(picture: np.ndarray, side: int) -> np.ndarray:
    factor = side / max(picture.shape[:2])
    size = [max(1, round(length * factor)) for length in picture.shape[1::-1]]
    return picture if factor >= 1 else cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def encode(picture: np.ndarray, suffix: str) -> bytes:
    return cv2.imencode(suffix, picture[..., ::-1] if picture.ndim == 3 else picture)[1].tobytes()

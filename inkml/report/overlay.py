"""A page with its inks, or a form's zones, drawn on it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from inkml.records import Box, PageResult, Zone
from inkml.report.colours import ZONE, ink_colour, rgb

LONGEST_SIDE, THUMBNAIL_SIDE = 1200, 560
ZONES_MARK = "inkml zones"
WHITE = (255, 255, 255)


def zones_of(result: PageResult) -> list[Zone]:
    return [Zone(*each) for each in result.model.get("fields", ())]


def overlay(result: PageResult) -> np.ndarray:
    """``[H, W, 3]`` at a size for a screen, with each region outlined and numbered."""
    if result.picture is None:
        raise ValueError("this result holds no picture of its page")
    picture = result.picture
    if result.spectra is not None and result.ink_map is not None:  # in a cube, single pixels are judged
        picture = picture.copy()
        for ink in range(len(result.spectra)):
            picture[result.ink_map == ink] = rgb(ink_colour(ink))
    canvas = _Canvas(picture)
    canvas.draw_zones(zones_of(result))
    for box in result.unexamined:
        canvas.outline(box, "?", ink_colour(None))
    for number, region in enumerate(result.regions, 1):
        canvas.outline(region.box, f"{number}{' ?' * (region.ink is None)}", ink_colour(region.ink))
    return np.asarray(canvas.image)


def thumbnail(result: PageResult) -> np.ndarray:
    """The part of the page that holds its handwriting, with all but the main ink marked."""
    assert result.picture is not None
    shape = result.picture.shape
    part = writing_box(result) or Box(0, 0, shape[1], shape[0])
    canvas = _Canvas(result.picture[part.slices], THUMBNAIL_SIDE)
    for region in result.regions:
        if region.ink or (region.score or 0) > 0:
            box = Box(*np.subtract(region.box, part[:2] * 2))
            canvas.outline(box, "", ink_colour(region.ink), tint=45)
    return np.asarray(canvas.image)


def writing_box(result: PageResult) -> Box | None:
    assert result.picture is not None
    boxes, shape = [each.box for each in result.regions if each.ink is not None], result.picture.shape
    return Box.around(boxes).grown(max(shape) // 50, shape) if boxes else None


def write_zone_picture(path: Path, picture: np.ndarray, zones: Sequence[Zone]) -> None:
    """The page under a grid of tenths, from which zones can be read off."""
    canvas = _Canvas(picture)
    width, height = canvas.image.size
    for tenth in range(1, 10):
        x, y = width * tenth / 10, height * tenth / 10
        for line, place, anchor in (((x, 0, x, height), (x, 2), "ma"), ((0, y, width, y), (2, y), "lm")):
            canvas.draw.line(line, (0, 0, 0, 90))
            canvas.draw.text(place, f"0.{tenth}", "black", canvas.font, anchor, stroke_width=2, stroke_fill=WHITE)
    canvas.draw_zones(zones, tint=40)
    (notes := PngInfo()).add_text("Software", ZONES_MARK)
    canvas.image.save(path, "png", pnginfo=notes, compress_level=1)


def is_zone_picture(path: Path) -> bool:
    with path.open("rb") as stream:
        return ZONES_MARK.encode() in stream.read(100)


class _Canvas:
    def __init__(self, picture: np.ndarray, side: int = LONGEST_SIDE) -> None:
        self.shape, zoom = picture.shape, min(8, side // max(picture.shape))
        sized = picture.repeat(zoom, 0).repeat(zoom, 1) if zoom else fit_within(picture, side)
        self.image, self.scale = Image.fromarray(sized), max(sized.shape) / max(picture.shape)
        self.draw, self.font = ImageDraw.Draw(self.image, "RGBA"), ImageFont.load_default(13)

    def outline(self, box: Box, label: str, colour: str, tint: int = 0) -> None:
        x0, y0, x1, y1 = (round(self.scale * value) for value in box)
        self.draw.rectangle((x0, y0, x1, y1), (*rgb(colour), tint) if tint else None, colour, 2)
        if label:
            top = y0 if colour == ZONE else max(y0 - 15, 0)  # zones adjoin, so their names go inside
            self.draw.rectangle((x0, top, x0 + 4 + self.font.getlength(label), top + 15), colour)
            self.draw.text((x0 + 2, top), label, WHITE, self.font)

    def draw_zones(self, zones: Sequence[Zone], tint: int = 0) -> None:
        for zone in zones:
            self.outline(zone.on(self.shape), " ".join(zone.name.split()), ZONE, tint)


def fit_within(picture: np.ndarray, side: int) -> np.ndarray:
    while max(picture.shape[:2]) >= 2 * side and min(picture.shape[:2]) > 1:  # halving is many times faster
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_LINEAR)
    factor = side / max(picture.shape[:2])
    size = [max(1, round(length * factor)) for length in picture.shape[1::-1]]
    return picture if factor >= 1 else cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)


def encode(picture: np.ndarray, suffix: str, is_evidence: bool = False) -> bytes:
    """As a JPEG, a page that is evidence keeps its colour at full resolution, since strokes are thin."""
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if is_evidence else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, 85 if is_evidence else 75, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    stored = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.ndim == 3 else picture
    return cv2.imencode(suffix, stored, jpeg if suffix == ".jpg" else [])[1].tobytes()

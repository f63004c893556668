"""Picture files other than TIFF, and Pillow's images."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END, BytesIO
from typing import BinaryIO

import imagecodecs
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from inkml.io.arrays import last_channel
from inkml.io.colour import Space, to_srgb, upright
from inkml.io.page import MAX_PIXELS, Page, Pages, check_size
from inkml.records import InputError
from inkml.settings import Settings

# Pillow knows many more, but some of those run other programs.
FORMATS = ["JPEG", "PNG", "BMP", "WEBP", "JPEG2000", "GIF", "AVIF", "PPM", "TIFF"]
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".jp2", ".j2k", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".tif", ".tiff"),
}
# libjpeg's words for data that it had to make up. Its other warnings cost no pixels.
JPEG_LOSSES = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
NO_HEIGHT = re.compile(rb"(?<=\xff[\xc0\xc1]\x00.\x08)\x00\x00", re.DOTALL)  # in a JPEG's frame header

logging.getLogger("PIL").addHandler(logging.NullHandler())  # it logs what it also raises


def open_image(stream: BinaryIO) -> Image.Image:
    """Reads the header only."""
    stream.seek(4)
    is_heif = stream.read(4) == b"ftyp"
    if is_heif:
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        return Image.open(stream, formats=FORMATS + ["HEIF"] * is_heif)
    except Image.DecompressionBombError as error:
        raise InputError(f"the picture is past the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError("unknown file type, or its header is damaged or truncated") from error


@contextmanager
def image_pages(stream: BinaryIO) -> Iterator[Pages]:
    """Frames are pages, but a camera's JPEG has only previews and depth maps after its first."""
    stream = _with_its_height(stream)
    image = open_image(stream)
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)

    def read(number: int, settings: Settings) -> Page:
        if count > 1:
            image.seek(number)
        check_size(image.height, image.width, 3)
        return page_of_image(image, settings.kind, _decoded(image, stream) if count == 1 else None)

    yield Pages(count, read)


def _with_its_height(stream: BinaryIO) -> BinaryIO:
    """A sheet feeder's JPEG gives its height only after the last row, in a DNL marker, which libjpeg does not read."""
    stream.seek(max(stream.seek(0, SEEK_END) - 8, 0))
    if not (end := stream.read()).startswith(b"\xff\xdc\x00\x04"):
        return stream
    stream.seek(0)
    return BytesIO(NO_HEIGHT.sub(lambda _: end[4:6], stream.read(), count=1))


def _decoded(image: Image.Image, stream: BinaryIO) -> np.ndarray | None:
    """The samples, where Pillow would be slower, drop the low byte of 16-bit colour or hide a loss."""
    if image.format not in ("JPEG", "MPO", "PNG", "JPEG2000", "PPM"):
        return None
    stream.seek(0)
    if image.format == "PNG":
        return imagecodecs.png_decode(stream.read())
    if image.format == "PPM":
        import cv2

        pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        return None if pixels is None else np.atleast_3d(pixels)[..., ::-1]
    if image.format == "JPEG2000":
        return imagecodecs.jpeg2k_decode(stream.read()) if image.mode in ("RGB", "RGBA") else None
    pixels = decode_jpeg(stream.read(), "GRAY" if image.mode == "L" else "RGB")
    return None if image.mode == "CMYK" else pixels


def decode_jpeg(content: bytes, space: str = "RGB", **options: int) -> np.ndarray | None:
    """None if the JPEG is unusual but not known to have lost data."""
    try:
        return simplejpeg.decode_jpeg(content, space, strict=True, **options)
    except ValueError as error:
        if any(loss in str(error).lower() for loss in JPEG_LOSSES):
            raise InputError(f"the JPEG data is damaged or truncated ({error})") from error
        return None


def page_of_image(image: Image.Image, kind: str, pixels: np.ndarray | None = None) -> Page:
    """The current frame. ``pixels`` are its samples, if they are already decoded."""
    space: Space = "cmyk" if image.mode == "CMYK" else "gray" if Image.getmodebase(image.mode) == "L" else "rgb"
    if pixels is None:
        is_plain = image.mode in ("RGB", "RGBA", "L", "LA", "F") or image.mode.startswith("I")
        mode = ("L" if space == "gray" else "RGB") + "A" * image.has_transparency_data
        keep = space == "cmyk" or (is_plain and "transparency" not in image.info)
        pixels = np.asarray(image if keep else image.convert(mode))
    # A PNG's own getexif would decode it again.
    pixels = upright(np.atleast_3d(pixels), Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    if kind == "cube" and space == "rgb" and pixels.shape[2] == 4 and last_channel(pixels) != "alpha":
        return Page.of(pixels)
    return Page.of(to_srgb(pixels, space, image.info.get("icc_profile")))

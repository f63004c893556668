"""Picture files, read upright, in sRGB and at their full bit depth."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from inkml.io.page import MAX_PAGES, MAX_PIXELS, Page, check_size
from inkml.records import InputError

TIFF_SUFFIXES = {".tif", ".tiff"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", *TIFF_SUFFIXES}
Photometric = tifffile.PHOTOMETRIC
COLOUR_SPACES: dict[int, str] = {Photometric.RGB: "rgb", Photometric.YCBCR: "rgb", Photometric.SEPARATED: "cmyk"}

logging.getLogger("PIL").addHandler(logging.NullHandler())  # it logs what it also raises


def count_pages(path: Path) -> int:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return 1
    with tifffile.TiffFile(path) as tiff:
        return len(_full_pages(tiff))


def read_image(path: Path, number: int = 0) -> Page:
    if path.suffix.lower() in TIFF_SUFFIXES:
        with tifffile.TiffFile(path) as tiff:
            return _read_tiff(_full_pages(tiff)[number])
    with _opened(path) as image:
        check_size(image.height, image.width, 3)
        profile, step = image.info.get("icc_profile"), jpeg_step(image)
        space = "cmyk" if image.mode == "CMYK" else "gray" if Image.getmodebase(image.mode) == "L" else "rgb"
        if image.format == "PNG":  # Pillow would drop the low byte of 16-bit colour
            image.verify()
            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            pixels = np.asarray(image.convert("RGBA") if image.mode in ("P", "PA") else image)
    with _opened(path) as image:
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return replace(_scan(pixels, space, profile, orientation), jpeg_step=step)


def jpeg_step(image: Image.Image) -> float | None:
    """The mean quantisation step of the coarse colour frequencies, if the image is a JPEG."""
    tables = getattr(image, "quantization", None)
    return float(np.reshape(tables[max(tables)], (8, 8))[:3, :3].mean()) if tables else None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=["JPEG", "PNG", "BMP", "WEBP"]) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"the picture is past the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError("the content is not JPEG, PNG, BMP or WebP") from error


def _full_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    if len(tiff.pages) > MAX_PAGES:
        raise InputError(f"{len(tiff.pages)} pages is past the limit of {MAX_PAGES}")
    pages = [page for page in (each.aspage() for each in tiff.pages) if not (page.is_reduced or page.is_mask)]
    if not pages:
        raise InputError("the TIFF holds no page; it may be truncated")
    return pages


def _read_tiff(page: tifffile.TiffPage) -> Page:
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel)
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise InputError("the file is truncated")
    pixels = page.asarray()
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    orientation = page.tags.valueof("Orientation", 1)
    alphas = sum(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
    space = COLOUR_SPACES.get(page.photometric)
    if page.samplesperpixel - alphas > {"rgb": 3, "cmyk": 4, None: 1}[space]:
        return Page.of(_upright(pixels, orientation))
    if page.photometric == Photometric.PALETTE:
        pixels, space = np.asarray(page.colormap).T[pixels.astype(np.intp)], "rgb"
        pixels = (pixels >> 8 if pixels.max() > 255 else pixels).astype(np.uint8)
    elif page.photometric == Photometric.MINISWHITE:
        pixels = ~pixels
    elif space is None and page.photometric != Photometric.MINISBLACK:
        raise InputError(f"TIFF colour space {Photometric(page.photometric).name} is not supported; save it as RGB")
    return _scan(pixels, space or "gray", page.iccprofile, orientation)


def _scan(pixels: np.ndarray, space: str, profile: bytes | None, orientation: int) -> Page:
    pixels = np.atleast_3d(pixels)
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "ui" else 1
    if space != "cmyk" and pixels.shape[2] in (2, 4):
        colour, opacity = pixels[..., :-1], pixels[..., -1:] / np.float32(white)
        pixels = (colour * opacity + (white * (1 - opacity) + 0.5 * (white > 1))).astype(pixels.dtype)
    if space == "cmyk":
        pixels = pixels[..., :4]
    if profile and space != "gray" and profile[16:20].decode("latin-1").strip().lower() == space:
        pixels = imagecodecs.cms_transform(
            np.ascontiguousarray(pixels),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace=space,
            outcolorspace="rgb",
        )
    elif space == "cmyk":
        pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(white)) + 0.5).astype(pixels.dtype)
    return Page.of(_upright(pixels, orientation))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def by_number(path: Path) -> list[str | float]:
    """A sort key that puts ``2.png`` before ``10.png``."""
    return [float(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", path.stem))]


def read_bands(paths: list[Path], pages: int = 1) -> Page:
    """Stack grey images, or the pages of one TIFF, into a cube."""
    bands: list[np.ndarray] = []
    for path, number in ((path, number) for path in paths for number in range(pages)):
        pixels = read_image(path, number).pixels
        check_size(pixels.shape[0], pixels.shape[1], len(paths) * pages)
        if (pixels != pixels[..., :1]).any():
            raise InputError(f"band {path.name} is in colour, but a band must be grey")
        if bands and (pixels.shape[:2], pixels.dtype) != (bands[0].shape, bands[0].dtype):
            raise InputError(
                f"band {path.name} is {pixels.dtype} {list(pixels.shape[:2])}, "
                f"but the first is {bands[0].dtype} {list(bands[0].shape)}"
            )
        bands.append(pixels[..., 0])
    return Page(np.stack(bands, -1), is_cube=True)


def band_size(path: Path) -> tuple[int, int] | None:
    """Width and height from the header, if the file could be one band. Some tools save a grey band as RGB."""
    try:
        with Image.open(path) as image:
            could_be_grey = image.mode.startswith(("L", "I", "F")) or (image.mode == "RGB" and image.format != "JPEG")
            return image.size if could_be_grey and getattr(image, "n_frames", 1) == 1 else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None

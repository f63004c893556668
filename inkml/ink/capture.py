"""Whether a scan is good enough to show a difference between inks. docs/results.md has the measurements."""

import torch
from torch import Tensor

from inkml.records import CannotJudge

MIN_STROKE_WIDTH = 1.75
MAX_JPEG_STEP = 50.0
MIN_INK_PIXELS = 60


def check_colour(rgb: Tensor) -> None:
    """Refuse ``[3, ...]`` pixels whose channels all follow one grey level, as in a tinted grey scan too."""
    pixels = rgb.flatten(1)
    pixels = pixels[:, :: 1 + pixels.shape[1] // 50_000].cpu().double()
    if (pixels == pixels[:, :1]).all():
        return  # blank, which the search for ink reports
    if len(pixels[1].unique()) <= 2:
        raise CannotJudge("unsuitable_image", "the image is bitonal; scan the original in 24-bit colour")
    if torch.linalg.eigvalsh(pixels.cov())[:2].sum() < 0.01 or (pixels - pixels[:1]).abs().max() < 1.5:
        raise CannotJudge("unsuitable_image", "the image is grey; scan the original in 24-bit colour")


def check_compression(jpeg_step: float | None) -> None:
    if jpeg_step is not None and jpeg_step > MAX_JPEG_STEP:
        raise CannotJudge(
            "unsuitable_image", "JPEG compression has removed too much colour; save the scan at quality 85 or more"
        )


def check_resolution(stroke_width: float) -> None:
    if stroke_width < MIN_STROKE_WIDTH:
        raise CannotJudge(
            "unsuitable_image", f"strokes are only {stroke_width:.1f} pixels wide; scan the original at 300 dpi"
        )

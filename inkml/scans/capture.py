"""Whether a scan is good enough to show a difference between inks. docs/results.md has the measurements."""

import numpy as np

from inkml.records import CannotJudge

MIN_STROKE_WIDTH = 1.75
MAX_JPEG_STEP = 21.0  # quality 60
MIN_INK_PIXELS = 60


def check_colour(rgb: np.ndarray) -> None:
    """Refuse ``[N, 3]`` pixels whose channels all follow one grey level, as in a tinted grey scan too."""
    pixels = rgb.T.astype(np.float64, order="C")
    if (pixels == pixels[:, :1]).all():
        return  # blank, which the search for ink reports
    if ((pixels[1] == pixels[1].min()) | (pixels[1] == pixels[1].max())).all():
        raise CannotJudge("unsuitable_image", "the image is bitonal; scan the original in 24-bit colour")
    if np.linalg.eigvalsh(np.cov(pixels))[:2].sum() < 0.2:
        raise CannotJudge(
            "unsuitable_image",
            "the image is grey; scan the original in 24-bit colour, "
            "or, if it is a band of a cube, give its file or folder with kind=cube",
        )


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

"""What stops a colour scan from being judged, before any ink is compared."""

import numpy as np

from inkml.records import CannotJudge, InputError
from inkml.scans import capture
from inkml.scans.boundaries import is_reliable, is_stamped
from inkml.scans.describe import Description
from inkml.writing.layout import Layout, span_sums

MAX_REGIONS = 3000


def check_count(count: int) -> None:
    if count > MAX_REGIONS:
        raise InputError(f"{count} regions is past the limit of {MAX_REGIONS} a page")


def check_layout(layout: Layout, in_fields: bool) -> None:
    if not layout.is_sure.any():
        where = " in the fields" * in_fields
        raise CannotJudge(
            "insufficient_ink", f"no handwriting was found{where}; if there is some, mark it with --regions"
        )
    check_count(len(layout.line))


def check_strokes(ink: np.ndarray, widths: np.ndarray) -> None:
    """For words with that much ink, and strokes that wide."""
    if (inked := ink >= capture.MIN_INK_PIXELS / 4).sum() >= 2:
        capture.check_resolution(float(np.median(widths[inked])))


def check_two_words(count: int) -> None:
    if count < 2:
        raise CannotJudge("insufficient_ink", f"two pieces of handwriting are needed, and {count} had enough ink")


def check_description(page: Description) -> float:
    """Gives the colour noise that the capture added. One word alone may still hold two inks, so it goes on."""
    layout, sure = page.layout, page.layout.words[page.layout.is_sure]
    check_strokes(span_sums(page.ink, sure), page.width[layout.is_sure])
    noise = capture.check_capture(layout.detection.rgb, layout.boxes_of(sure))
    if not is_reliable(page, layout.words).any():
        if is_stamped(page).any():
            raise CannotJudge("insufficient_ink", "no handwriting was found clear of stamps; mark it with --regions")
        check_two_words(0)
    return noise

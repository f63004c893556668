"""Which of a page's marks are handwriting, by the finder."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkml.features.filters import dilate, resize
from inkml.features.strokes import luma
from inkml.io.page import Page
from inkml.models.writing_finder import WritingFinder
from inkml.writing.blobs import FEWEST_PIXELS
from inkml.writing.orientation import lies_on_its_side
from inkml.writing.sheet import flatten, marks_of

CERTAIN = 255  # a probability or a darkness of 1, as a byte
SURE = 0.86
STAMP_LIKELY, STAMP_MARGIN = 0.3, 2
CUBE_CONTRAST = 1.7  # cubes are linear in light and blurred, so their ink is paler than a scan's
CUBE_LIKELY = 0.15
UPRIGHT_ENTROPY = 0.11  # past this, the page may be upside down


@dataclass(frozen=True)
class Detection:
    """A page, and ``[h, w]`` maps of it shrunk by ``shrink``, all on the host."""

    rgb: np.ndarray  # [H, W, 3]
    marks: np.ndarray  # every stroke, printed or written
    probability: np.ndarray  # of handwriting, up to `CERTAIN`
    darkness: np.ndarray  # likewise
    near_stamp: np.ndarray
    shrink: int = 1
    sideways: bool = False  # the lines run down the page


class _View(NamedTuple):
    detection_entropy: float
    writing: Tensor
    stamp: Tensor


def detect_writing(pages: Sequence[np.ndarray], finder: WritingFinder, device: torch.device) -> list[Detection]:
    """For ``[H, W, 3]`` pages on a 0-255 scale."""
    return [_detect(rgb, finder, device) for rgb in pages]


def _detect(rgb: np.ndarray, finder: WritingFinder, device: torch.device) -> Detection:
    flat = flatten(rgb, device)
    darkness = torch.maximum(luma(flat.absorption), 0.7 * flat.absorption.amax(0))  # red and yellow are bright
    marks = marks_of(darkness)

    def seen_after(turns: int) -> _View:
        turned = flat.absorption.rot90(turns, (1, 2)) if turns else flat.absorption  # even no turn would copy
        writing, stamp = (each.rot90(-turns) if turns else each for each in finder.probabilities(turned))
        on_marks = writing.mul_(flat.plain) * marks
        detection_entropy = (on_marks * (1 - on_marks)).sum() / on_marks.sum().clamp(min=FEWEST_PIXELS)
        return _View(float(detection_entropy), writing, stamp)

    # The finder knows upright writing best, and is surest when the page is the right way up.
    seen = seen_after(0)
    if sideways := lies_on_its_side((marks & (seen.writing > 0.5)).cpu().numpy()):
        seen = min(seen_after(1), seen_after(-1), key=attrgetter("detection_entropy"))
    elif seen.detection_entropy > UPRIGHT_ENTROPY:
        seen = min(seen, seen_after(2), key=attrgetter("detection_entropy"))
    levels = [each.mul(CERTAIN).add_(0.5).clamp_(0, CERTAIN).byte() for each in (seen.writing, darkness)]
    maps = torch.stack([marks, *levels, dilate(seen.stamp > STAMP_LIKELY, STAMP_MARGIN)]).cpu().numpy()
    return Detection(rgb, maps[0].view(bool), maps[1], maps[2], maps[3].view(bool), flat.shrink, sideways)


def handwriting_probability(page: Page, finder: WritingFinder, device: torch.device) -> Tensor:
    """``[H, W]``: how likely a cube's false-colour picture is to show handwriting, and 0 where it does not."""
    picture = page.picture()
    flat = flatten(picture, device, coarse=True)
    # An ink that shows in one channel alone is ink all the same.
    darkness = (CUBE_CONTRAST * flat.absorption.amax(0)).clamp(max=0.9)
    probability = finder.probabilities(darkness.expand(3, -1, -1))[0] * flat.plain * marks_of(darkness)
    probability *= (probability > SURE).sum() >= FEWEST_PIXELS  # else the page has no handwriting at all
    chance = dilate(resize(probability[None], *picture.shape[:2])[0], flat.shrink)
    return chance.mul_(chance > CUBE_LIKELY)

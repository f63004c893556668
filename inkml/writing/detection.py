"""Which of a page's marks are handwriting, by the finder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from inkml.features.filters import planes_of
from inkml.models.writing_finder import WritingFinder
from inkml.ops.devices import upload
from inkml.records import Box
from inkml.writing.blobs import label_blobs, smeared, without_rules
from inkml.writing.orientation import lies_on_its_side
from inkml.writing.scale import choose_shrink, shrunk
from inkml.writing.sheet import darkness_of, flatten_batch, marks_of

CERTAIN = 255  # a probability or a darkness of 1, as a byte
SURE = 0.86
STAMP_POSSIBLE, STAMP_LIKELY = 0.1, 0.5
SMALLEST_STAMP, STAMP_MARGIN, STAMP_REACH = 120, 2, 48  # pixels
SOLID, SOLID_DARKNESS = 10, 0.11  # a mark this many pixels thick is no stroke
DOUBTFUL = 0.76  # what the finder took for print may be examined, but is never sure enough to be an ink of its own
TRAINED_SHARE, MOST_ODDS = 0.3, 10  # of handwriting among marks, as the loss weighs them; the most that a page adds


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


def detect_writing(pages: Sequence[np.ndarray], maps_of: Callable[..., list[np.ndarray]]) -> list[Detection]:
    """For ``[H, W, 3]`` pages on a 0-255 scale. ``maps_of`` is `writing_maps` with its finder."""
    shrinks, detections = [choose_shrink(rgb) for rgb in pages], []
    small = [planes_of(shrunk(rgb, shrink)) for rgb, shrink in zip(pages, shrinks, strict=True)]
    for rgb, shrink, planes, maps in zip(pages, shrinks, small, maps_of(small), strict=True):
        # The finder knows mirrored and upside-down writing, but is surer when lines run along the rows.
        if sideways := lies_on_its_side(maps[0].view(bool) & (maps[1] > CERTAIN // 2)):
            (maps,) = maps_of([planes], sideways=True)
        marks, darkness = maps[0].view(bool), maps[2]
        probability, near_stamp = _with_page_prior(maps[1], marks, darkness), _near_stamps(marks, maps[3])
        detections.append(Detection(rgb, marks, probability, darkness, near_stamp, shrink, sideways))
    return detections


def writing_maps(finder: WritingFinder, pages: Sequence[np.ndarray], sideways: bool = False) -> list[np.ndarray]:
    """For each shrunk ``[3, h, w]`` page, ``[4, h, w]`` bytes: the marks, the probability of handwriting, darkness, and
    the probability of a stamp. Pages of one size go through the finder together.
    """
    found: dict[int, np.ndarray] = {}
    for kind in {(page.shape, page.dtype) for page in pages}:
        own = [at for at, page in enumerate(pages) if (page.shape, page.dtype) == kind]
        absorption, plain = flatten_batch(_stacked([upload(torch.from_numpy(pages[at]), finder.device) for at in own]))
        maps = _maps(absorption.mT, plain.mT, finder).mT if sideways else _maps(absorption, plain, finder)
        found |= zip(own, maps.contiguous().cpu().numpy(), strict=True)
    return [found[at] for at in range(len(pages))]


def _stacked(tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]  # which saves a copy


def _maps(absorption: Tensor, plain: Tensor, finder: WritingFinder) -> Tensor:
    writing, stamp = finder.probabilities(absorption)
    darkness, half = darkness_of(absorption.transpose(0, 1)), writing.new_full((), 0.5)
    maps = torch.empty(len(plain), 4, *plain.shape[1:], dtype=torch.uint8, device=plain.device)
    maps[:, 0] = marks_of(darkness)
    for at, level in enumerate((writing, darkness.clamp_(0, 1), stamp), 1):
        maps[:, at] = torch.add(half, level, alpha=CERTAIN, out=level).short()  # a CPU is slow to make bytes of floats
    maps[:, 1] *= plain.view(torch.uint8)
    return maps


def _with_page_prior(probability: np.ndarray, marks: np.ndarray, darkness: np.ndarray) -> np.ndarray:
    """Among much handwriting a neat word is handwriting too, but the finder sees only a few words at a time.

    The page's share of handwriting is estimated by expectation maximisation, and may only raise the odds.
    """
    places, levels = np.flatnonzero(without_rules(marks.view(np.uint8)).view(bool)), np.arange(CERTAIN + 1) / CERTAIN
    weights = np.square(darkness.ravel()[places], dtype=float)  # so that pale patterns count for little
    counts, raised, odds = np.bincount(probability.ravel()[places], weights, CERTAIN + 1), levels, 1.0
    for _ in range(5):
        odds = float(np.clip(counts @ raised / (counts @ (1 - raised) + 1) * (1 / TRAINED_SHARE - 1), 1, MOST_ODDS))
        raised = odds * levels / (odds * levels + 1 - levels)
    if odds == 1:
        return probability
    # Only strokes gain: a punched hole or a blot is no likelier to be a word for the words around it.
    cores = cv2.erode(darkness, np.ones((SOLID, SOLID)), borderValue=0) > round(SOLID_DARKNESS * CERTAIN)
    solid = smeared(cores, 3 * SOLID, 3 * SOLID)
    raised = np.where(levels < 0.5, raised.clip(max=DOUBTFUL), raised)
    return cv2.copyTo(probability, solid, cv2.LUT(probability, np.rint(CERTAIN * raised).astype(np.uint8)))


def _near_stamps(marks: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """A stamp must be likely over some length, as a pen's loop is not. Around that, a possible one is enough."""
    likely, around = marks & (probability > round(STAMP_LIKELY * CERTAIN)), np.zeros_like(marks)
    if np.count_nonzero(likely) < SMALLEST_STAMP:
        return around
    possible = smeared(probability > round(STAMP_POSSIBLE * CERTAIN), 2 * STAMP_MARGIN, 2 * STAMP_MARGIN) > 0
    patches, stats = label_blobs(possible)
    for x, y, width, height, _ in stats[np.flatnonzero(np.bincount(patches[likely] - 1) >= SMALLEST_STAMP)].tolist():
        around[Box(x, y, x + width, y + height).grown(STAMP_REACH, marks.shape).slices] = True
    return around & possible

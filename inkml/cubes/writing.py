"""The find step: which of a cube's marks are to be judged, and their words, lines and fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from inkml.cubes.examined import FinderView, painted
from inkml.cubes.marks import MarkedCube
from inkml.features.filters import dilate, resize
from inkml.models.writing_finder import WritingFinder
from inkml.records import Box, Zone
from inkml.writing.blobs import FEWEST_PIXELS, boxes_of, label_blobs, letter_height
from inkml.writing.detection import CERTAIN, SURE
from inkml.writing.lines import assign_lines
from inkml.writing.sheet import flatten, marks_of
from inkml.writing.words import join_strokes
from inkml.writing.zones import field_of

CONTRAST = 1.7  # cubes are linear in light and blurred, so their ink is paler than a scan's
LIKELY = 0.15


@dataclass(frozen=True)
class Writing:
    """All on the host."""

    words: np.ndarray  # [H, W]: each pixel's word, or -1
    lines: np.ndarray  # [words]
    fields: np.ndarray | None  # [words]
    owners: np.ndarray | None  # [words]: the given box that holds it
    chance: np.ndarray | None  # [H, W], of being handwriting, if the finder looked
    rejected: np.ndarray  # [H, W]: the marks that it took for something else
    view: FinderView | None
    ignored: np.ndarray  # [H, W]: what the boxes and fields leave out


def handwriting_probability(cube: MarkedCube, finder: WritingFinder) -> tuple[np.ndarray, FinderView]:
    """``[H, W]``: how likely a cube's false-colour picture is to show handwriting, and 0 where it does not."""
    failed = np.setdiff1d(cube.bands.asked, cube.bands.usable)
    picture = cube.page.picture(np.setdiff1d(np.arange(cube.page.pixels.shape[2]), failed))
    flat = flatten(picture, cube.recorded.device, coarse=True)
    # An ink that shows in one channel alone is ink all the same.
    depth = flat.absorption.amax(0)
    darkness = (CONTRAST * depth).clamp(max=0.9)
    marks = marks_of(darkness) & flat.plain
    probability = finder.probabilities(darkness.expand(3, -1, -1))[0] * marks
    probability *= (probability > SURE).sum() >= FEWEST_PIXELS  # else the page has no handwriting at all
    chance = dilate(resize(probability[None], *picture.shape[:2])[0], flat.shrink)
    seen = torch.stack([(marks & marks_of(depth)).byte(), (CERTAIN * depth).clamp_(0, CERTAIN).byte()]).cpu().numpy()
    return chance.mul_(chance > LIKELY).cpu().numpy(), FinderView(seen[0].view(bool), seen[1], flat.shrink)


def find_writing(
    cube: MarkedCube, finder: WritingFinder | None, boxes: Sequence[Box] | None, zones: Sequence[Zone] | None
) -> Writing:
    """With no ``finder`` every mark is writing. Boxes limit where to look, and vouch for a word that stands alone."""
    marks, owner = cube.marks, None
    if boxes is not None:
        owner = np.full(marks.shape, -1, np.int32)
        for number, box in enumerate(boxes):
            cube.page.check_box(box)
            owner[box.slices] = number
        marks = marks & (owner >= 0)
    chance, view, rejected = None, None, np.zeros_like(marks)
    if finder is not None and not cube.paper_is_zero:
        if owner is None:
            chance, view = handwriting_probability(cube, finder)
        elif len(crowded := np.flatnonzero(np.bincount(_words(marks, owner)[2]) > 1)):
            chance, view = handwriting_probability(cube, finder)
            searched = np.intersect1d(crowded, owner[marks & (chance > 0)])
            chance[(owner >= 0) & ~np.isin(owner, searched)] = 1
        if chance is not None:
            marks, rejected = marks & (chance > 0), cube.marks & (chance == 0)
    words, extents, owners = _words(marks, owner)
    lines = np.array(assign_lines(extents), int)
    fields = None if not zones else field_of(extents, zones, marks.shape)
    ignored = np.zeros_like(marks) if owner is None else owner < 0
    if zones and fields is not None:
        outside = np.isin(words, np.flatnonzero(fields < 0))
        ignored |= outside | ~painted([zone.on(marks.shape) for zone in zones], marks.shape)
        words[outside] = -1
    return Writing(words, lines, fields, None if owner is None else owners, chance, rejected, view, ignored)


def _words(marks: np.ndarray, owner: np.ndarray | None) -> tuple[np.ndarray, list[Box], np.ndarray]:
    """The map of words, their extents and their owners. No word runs from one owner's box into another's."""
    words = np.full(marks.shape, -1, np.int32)
    y, x = marks.nonzero()
    if not len(x):
        return words, [], np.zeros(0, int)
    joined = label_blobs(join_strokes(marks, letter_height(marks)))[0]
    # A cut between two lines is one row high, and its pixels go to a word beside it.
    above, below = joined[(y - 1).clip(0), x], joined[(y + 1).clip(max=len(joined) - 1), x]
    blobs = np.where(joined[y, x] > 0, joined[y, x], np.maximum(above, below))
    blobs = np.where(blobs > 0, blobs, joined.max() + 1 + y)
    owners = np.zeros(len(x), int) if owner is None else owner[y, x].astype(int)
    _, first, word = np.unique(owners * (blobs.max() + 1) + blobs, return_index=True, return_inverse=True)
    words[y, x] = word
    return words, boxes_of(x, y, word), owners[first]

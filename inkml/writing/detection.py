"""Finding the handwriting on a page that came with no boxes."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from inkml.features.filters import dilate, resize
from inkml.features.strokes import luma
from inkml.features.word import Word
from inkml.io.page import Page
from inkml.models.writing_finder import WritingFinder
from inkml.ops.devices import upload
from inkml.records import Box
from inkml.writing.blobs import FEWEST_PIXELS
from inkml.writing.orientation import lies_on_its_side
from inkml.writing.segments import SURE, Segment, segment
from inkml.writing.sheet import flatten, marks_of

MARGIN = 3  # of paper around a word, in the finder's pixels
LOWEST_CHARACTER = 0.55  # of the usual word's spread across its line
DARK = 0.4
STAMP_LIKELY, STAMP_MARGIN = 0.3, 2
MOST_STAMPED = 0.2  # of a word that can count as an ink of its own
CUBE_CONTRAST = 1.7  # cubes are linear in light and blurred, so their ink is paler than a scan's
CUBE_LIKELY = 0.15
UPRIGHT_ENTROPY = 0.11  # past this, the page may be upside down


class Detection(NamedTuple):
    detection_entropy: float
    writing: Tensor
    stamp: Tensor


def find_segments(
    rgb: np.ndarray, finder: WritingFinder, device: torch.device
) -> tuple[list[Segment], np.ndarray, int]:
    """The words of ``[H, W, 3]`` and where it is stamped, in the frame of the page shrunk by the returned factor."""
    flat = flatten(rgb, device)
    darkness = torch.maximum(luma(flat.absorption), 0.7 * flat.absorption.amax(0))  # red and yellow are bright
    marks = marks_of(darkness)

    def seen_after(turns: int) -> Detection:
        turned = flat.absorption.rot90(turns, (1, 2)) if turns else flat.absorption  # even no turn would copy
        writing, stamp = (each.rot90(-turns) if turns else each for each in finder.probabilities(turned))
        on_marks = writing.mul_(flat.plain) * marks
        detection_entropy = (on_marks * (1 - on_marks)).sum() / on_marks.sum().clamp(min=FEWEST_PIXELS)
        return Detection(float(detection_entropy), writing, stamp)

    # The finder knows upright writing best, and hesitates least when the page is the right way up.
    seen = seen_after(0)
    if sideways := lies_on_its_side((marks & (seen.writing > 0.5)).cpu().numpy()):
        seen = min(seen_after(1), seen_after(-1), key=attrgetter("detection_entropy"))
    elif seen.detection_entropy > UPRIGHT_ENTROPY:
        seen = min(seen, seen_after(2), key=attrgetter("detection_entropy"))
    stamped = dilate(seen.stamp > STAMP_LIKELY, STAMP_MARGIN).cpu().numpy()
    return segment(marks, seen.writing, darkness, sideways), stamped, flat.shrink


def enlarged(found: Segment, shrink: int, shape: tuple[int, ...]) -> tuple[Box, np.ndarray]:
    """A word's box with its margin, and its pieces with a rim, in the page's own pixels."""
    box = found.box.grown(MARGIN, (shape[0] // shrink, shape[1] // shrink))
    rim = ((found.box.y0 - box.y0, box.y1 - found.box.y1), (found.box.x0 - box.x0, box.x1 - found.box.x1))
    pieces = np.pad(found.pieces, rim)
    pieces = np.where(pieces > 0, pieces, cv2.dilate(pieces, np.ones((3, 3), np.uint8)))
    return Box(*(shrink * value for value in box)), pieces.repeat(shrink, 0).repeat(shrink, 1)


@dataclass(frozen=True)
class FoundWord:
    box: Box
    line: int
    word: Word
    pieces: Tensor
    sure: bool
    stamped: bool = False
    cut_off: bool = False  # the lesser part of a word that was split

    def part(self, first: int, last: int) -> "FoundWord":
        """Pieces ``first`` to ``last`` inclusive."""
        chosen = (self.pieces >= first) & (self.pieces <= last)
        inner, word = self.word.part(chosen)
        box = Box(self.box.x0 + inner.x0, self.box.y0 + inner.y0, self.box.x0 + inner.x1, self.box.y0 + inner.y1)
        pieces = ((self.pieces - (first - 1)) * chosen)[inner.slices]
        return replace(self, box=box, word=word, pieces=pieces)

    def is_joined_after(self, piece: int) -> bool:
        return bool((dilate(self.pieces > piece, 1) & (self.pieces <= piece) & (self.pieces > 0)).any())

    @cached_property
    def count(self) -> int:
        return int(self.pieces.max())

    def piece_masks(self) -> Tensor:
        numbers = torch.arange(1, self.count + 1, dtype=self.pieces.dtype, device=self.pieces.device)
        return self.pieces == numbers[:, None, None]


def find_words(page: Page, finder: WritingFinder, device: torch.device) -> list[FoundWord]:
    rgb = page.rgb()
    segments, near_stamp, shrink = find_segments(rgb, finder, device)
    words = []
    for each in segments:
        box, labels = enlarged(each, shrink, rgb.shape)
        stamp = near_stamp[Box(*(value // shrink for value in box)).slices]
        own, stamped = _clear_of(stamp, labels > 0, shrink)
        word = Word.of(rgb[box.slices], device, upload(torch.from_numpy(own), device))
        pieces = upload(torch.from_numpy(labels), device)
        words.append(FoundWord(box, each.line, word, pieces, each.sure and not stamped, stamped))
    return words


def _clear_of(stamp: np.ndarray, strokes: np.ndarray, shrink: int) -> tuple[np.ndarray, bool]:
    """The strokes outside a mask in the finder's pixels, and whether it hides too much of them."""
    if not stamp.any():
        return strokes, False
    stamp = stamp.repeat(shrink, 0).repeat(shrink, 1)
    return strokes & ~stamp, bool(stamp[strokes].mean() > MOST_STAMPED)


def is_reliable(words: list[FoundWord]) -> np.ndarray:
    """Which words are surely handwriting, at least a character high, and not a scrap buried in print.

    Dashes and tails are paler than their ink, and print tints what runs through it.
    """
    spreads = np.array([each.pieces.nonzero().float().std(0).tolist() for each in words])
    across = spreads[:, spreads.sum(0).argmin()]
    ink = np.array([each.word.ink_pixels for each in words])
    foreign = torch.stack([((each.word.strokes.darkness > DARK) & (each.pieces == 0)).sum() for each in words])
    buried = (foreign.cpu().numpy() > ink) & (ink < 0.5 * np.median(ink))
    return np.array([each.sure for each in words]) & ~buried & (across >= LOWEST_CHARACTER * np.median(across))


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

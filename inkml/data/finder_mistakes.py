"""Where a finder is wrong on its training pages. A currency sign is too few pixels to be learnt from random tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from inkml.data.finder_labels import PRINT, WRITING, FinderPage
from inkml.models.writing_finder import WritingFinder
from inkml.writing.blobs import label_blobs

DARK_PRINT, DARK_WRITING = 150, 80  # absorption, of 255
TAKEN, MISSED = 0.1, 0.6  # probabilities of handwriting
FEWEST_PIXELS, MOST_A_PAGE = 40, 3
PRINT_REPEATS = 3  # print that is taken for handwriting is a false alarm


class Mistake(NamedTuple):
    pixels: np.ndarray  # the page's
    place: np.ndarray  # x and y


def mistakes_of(finder: WritingFinder, pages: Sequence[FinderPage]) -> list[Mistake]:
    """The largest few of each page."""
    mistakes = []
    for page in pages:
        absorption = torch.from_numpy(page.pixels[..., :3]).permute(2, 0, 1) / 255
        writing, depth, label = finder.probabilities(absorption)[0].numpy(), page.pixels[..., 1], page.pixels[..., 3]
        # Thin marks that are labelled print include the tails of words that leave their boxes.
        bold = cv2.morphologyEx((depth > DARK_PRINT).view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2))) > 0
        taken = bold & (label == PRINT) & (writing > TAKEN)
        missed = (depth > DARK_WRITING) & (label == WRITING) & (writing < MISSED)
        for wrong in (*[taken] * PRINT_REPEATS, missed):
            stats = label_blobs(wrong)[1]
            largest = stats[np.argsort(-stats[:, 4], kind="stable")[:MOST_A_PAGE]]
            mistakes += [Mistake(page.pixels, own[:2] + own[2:4] // 2) for own in largest if own[4] >= FEWEST_PIXELS]
    return mistakes

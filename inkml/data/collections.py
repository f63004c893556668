"""Real pages in one pen each, from several scanners and phones, and the altered pages derived from them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from inkml.data.finder_labels import handwriting_mask
from inkml.data.synthetic.degrade import as_bytes
from inkml.data.word_files import AS_SCAN, label
from inkml.features.word import Word
from inkml.io.documents import open_document
from inkml.io.tables import read_table
from inkml.records import Box
from inkml.writing.blobs import label_blobs, letter_height
from inkml.writing.words import join_strokes

INKS = ("one", "several", "none")
WORD_WIDTH, WORD_HEIGHT = (1.2, 7.0), (0.6, 2.5)  # in letter heights
RIM = 3  # pixels beside a stroke that it still tints
MARGIN = 8


@dataclass(frozen=True)
class CollectionPage:
    path: Path
    collection: str
    writer: str
    inks: str

    @property
    def pen(self) -> str:
        """A writer's pages are taken to share a pen, and other pages to differ, which is not always so."""
        return self.writer or self.path.name

    def read(self) -> np.ndarray:
        return open_document(self.path).read_only_page(AS_SCAN).picture()


def read_collections(folder: Path) -> list[CollectionPage]:
    """From ``pages.csv``, with ``image,collection,inks`` and optionally ``writer``."""
    pages = []
    for row in read_table(folder / "pages.csv", ("image", "collection", "inks")):
        if label(row, "inks") not in INKS:
            raise row.error(f"inks is {row.cells['inks']!r}; expected {', '.join(INKS)}")
        pages.append(
            CollectionPage(row.path("image"), *(label(row, name) for name in ("collection", "writer", "inks")))
        )
    return pages


@dataclass(frozen=True)
class LiftedWord:
    box: Box
    strokes: np.ndarray  # [h, w], with their rim
    transmission: np.ndarray  # [h, w, 3]: the word divided by its own paper
    paper: np.ndarray

    @property
    def blueness(self) -> float:
        """How much less blue than red the ink absorbs, as a share of all that it absorbs."""
        absorbed = (1 - self.transmission).sum((0, 1))
        return float((absorbed[0] - absorbed[2]) / absorbed.sum())


def lift_words(rgb: np.ndarray, count: int, rng: np.random.Generator) -> list[LiftedWord]:
    """Up to ``count`` whole words that have another in their line. No finder is used."""
    mask = handwriting_mask(rgb)
    if not mask.any():
        return []
    letter = letter_height(mask)
    blobs, stats = label_blobs(join_strokes(mask, 0.6 * letter))
    x, y, width, height, _ = stats.T
    is_tall = (height > WORD_HEIGHT[0] * letter) & (height < WORD_HEIGHT[1] * letter)
    fits = is_tall & (width > WORD_WIDTH[0] * letter) & (width < WORD_WIDTH[1] * letter)
    fits &= (x > 0) & (x + width < mask.shape[1])
    fits &= ((np.abs(np.subtract.outer(*[y + height / 2] * 2)) < letter / 2) & is_tall).sum(1) > 1
    words = []
    for at in rng.permutation(np.flatnonzero(fits))[:count]:
        box = Box(*map(int, (x[at], y[at], x[at] + width[at], y[at] + height[at]))).grown(MARGIN, mask.shape)
        own = mask[box.slices] & (blobs[box.slices] == at + 1)
        strokes = cv2.dilate(own.astype(np.uint8), np.ones((2 * RIM + 1,) * 2)) > 0
        paper = Word.of(rgb[box.slices]).strokes.paper.permute(1, 2, 0).numpy()
        transmission = np.where(strokes[..., None], rgb[box.slices] / paper, 1)
        words.append(LiftedWord(box, strokes, transmission.astype(np.float32), paper))
    return words


def with_word(
    rgb: np.ndarray, place: LiftedWord, donor: LiftedWord, rng: np.random.Generator
) -> tuple[np.ndarray, Box]:
    """A copy with one word painted out and the donor multiplied into its place, cut to fit; and where that is."""
    page, (x0, y0, x1, y1) = rgb.copy(), place.box
    grain = rng.normal(0, 1.5, (place.strokes.sum(), 1))
    page[place.box.slices][place.strokes] = as_bytes(place.paper[place.strokes] + grain)
    word = donor.transmission[: len(rgb), : x1 - x0]
    top = int(np.clip((y0 + y1 - len(word)) // 2, 0, len(rgb) - len(word)))
    left = (x0 + x1 - word.shape[1]) // 2
    box = Box(left, top, left + word.shape[1], top + len(word))
    page[box.slices] = as_bytes(page[box.slices] * word)
    return page, box

"""The real pages that a finder trains on, and those that are held out to judge it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from inkml.data.finder_labels import FinderPage, finder_pages, handwritten_page, printed_page
from inkml.data.labelled_pages import LabelledPage
from inkml.data.word_files import AS_SCAN
from inkml.io.documents import Document, PathLike, find_documents

FEWEST_TO_SPLIT = 3


def documents_in(folder: PathLike) -> list[Document]:
    return list(find_documents([Path(folder).expanduser()], "scan"))


def _pictures(folder: PathLike) -> Iterator[np.ndarray]:
    for document in documents_in(folder):
        for number in range(document.page_count(AS_SCAN)):
            yield document.read(AS_SCAN, number).picture()


def read_pages(
    labelled: Sequence[LabelledPage], handwriting: Sequence[PathLike], printed: Sequence[PathLike]
) -> list[FinderPage]:
    """A folder's pages count as one paper, which has its name."""
    pages = finder_pages(labelled)
    for folders, label in ((handwriting, handwritten_page), (printed, printed_page)):
        pages += [label(rgb, Path(folder).name) for folder in folders for rgb in _pictures(folder)]
    return pages


def hold_out(pages: Sequence[FinderPage], share: float, seed: int) -> tuple[list[FinderPage], list[FinderPage]]:
    """The pages to train on, and ``share`` of each paper's pages."""
    held: set[int] = set()
    for paper in {page.paper for page in pages}:
        own = [at for at, page in enumerate(pages) if page.paper == paper]
        if share and len(own) >= FEWEST_TO_SPLIT:
            count = min(max(1, round(share * len(own))), len(own) - 1)
            held.update(np.random.default_rng(seed).permutation(own)[:count].tolist())
    return [page for at, page in enumerate(pages) if at not in held], [pages[at] for at in sorted(held)]

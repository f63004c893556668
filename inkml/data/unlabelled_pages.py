"""Words from pages with no pen labels: each page stands for one pen, and is coupled with another to differ from."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from inkml.data.cache import Arrays, LazyArrays, Stored, cached_files, opened
from inkml.data.word_files import AS_SCAN
from inkml.data.word_set import WordSet, indices_by
from inkml.features.measure import measure
from inkml.features.word import Word, halvings
from inkml.io.documents import Document, find_documents, open_document
from inkml.io.page import Page
from inkml.models.writing_finder import finder_path, load_finder
from inkml.records import Box, CannotJudge, InputError
from inkml.scans import capture
from inkml.writing.detection import detect_writing, writing_maps
from inkml.writing.layout import SIZE, Layout
from inkml.writing.words import find_words

MOST_WORDS = 48  # of one page; more of them say little more about its pen
WORD_LENGTH = 100  # of pen line, in stroke widths
SCRAP = 0.2  # of the usual word's ink
MOST_NAMED = 10  # of the skipped pages

log = logging.getLogger("inkml")


class _Found(NamedTuple):
    path: Path
    number: int
    file: str  # in the cache
    boxes: np.ndarray
    capture: np.ndarray


def words_on(page: Page) -> list[tuple[Box, Word]]:
    """The sure words and their boxes, halved as a scan would. Scraps such as dashes are paler than their ink."""
    cpu = torch.device("cpu")
    layout = find_words(detect_writing([page.rgb()], partial(writing_maps, load_finder(AS_SCAN.finder, cpu)))[0], None)
    if not len(spans := _word_sized(layout)):
        return []
    words = [Word.of(word.pixels, allowed=word.pieces) for word in layout.crop(spans)]
    measured = measure(words)
    times = int(halvings(measured.width.median()))
    least = max(capture.MIN_INK_PIXELS * 4**times, SCRAP * float(measured.ink.median()))
    found = zip(layout.boxes_of(spans), words, measured.ink.tolist(), strict=True)
    return [(box, word.halved(times)) for box, word, ink in found if ink >= least]


def _word_sized(layout: Layout) -> np.ndarray:
    """The sure words as spans. Closely written ones come joined, up to a whole line, and are cut between pieces."""
    lengths = layout.moments[:, SIZE] * (layout.detection.shrink / max(layout.stroke_width, 1)) ** 2
    spans: list[tuple[int, int]] = []
    for first, stop in layout.words[layout.is_sure].tolist():
        own = lengths[first:stop]
        part = ((own.cumsum() - own / 2) / own.sum() * max(1, round(own.sum() / WORD_LENGTH))).astype(int)
        spans += pairwise([first, *(first + 1 + np.flatnonzero(np.diff(part))), stop])
    return np.array(spans, int).reshape(-1, 2)


def load_pages(folders: Sequence[Path], labelled: WordSet | None = None) -> WordSet:
    """The words of every scan under ``folders``, after any ``labelled`` ones. What cannot be used is skipped.

    So is a page that has labels: it may hold several pens, or be a test page.
    """
    pages: list[_Found] = []
    couples: list[int] = []
    known = set(labelled.files or ()) if labelled else set()
    contents = {file: open_document(file).sha256() for file in {file for file, _ in known}}
    seen = {(contents[file], number) for file, number in known}
    by_folder: dict[Path, list[Path]] = {}
    for given in folders:
        if not given.exists():
            raise InputError(f"{given}: no such folder or file")
        by_folder.setdefault(given if given.is_dir() else given.parent, []).append(given)
    for folder, inputs in by_folder.items():
        own = _find_in(folder, inputs, seen)
        couples += (_couples(own) + len(pages)).tolist()
        pages += own
    if labelled and not pages:
        return labelled
    if not labelled and len(set(couples)) == len(couples):
        raise InputError(f"{', '.join(map(str, by_folder))}: two pages with handwriting are needed in one folder")
    owner = np.repeat(np.arange(len(pages)), [len(page.boxes) for page in pages])
    crops, allowed = (
        LazyArrays(Stored(page.file, f"{kind}{n}") for page in pages for n in range(len(page.boxes)))
        for kind in ("crop", "allowed")
    )
    names = np.array([f"{page.path}#{page.number}" for page in pages])[owner]
    words = replace(
        WordSet.of(crops, names, names, paper=[f"{pages[at].path.parent}/" for at in owner]),
        boxes=[Box(*box) for page in pages for box in page.boxes.tolist()],
        files=[(str(pages[at].path), pages[at].number) for at in owner],
        allowed=allowed,
        couple=np.array(couples)[owner],
        capture=np.stack([page.capture for page in pages])[owner],
    )
    return labelled.with_pages(words) if labelled else words


def _find_in(folder: Path, inputs: Sequence[Path], seen: set[tuple[str, int]]) -> list[_Found]:
    """``seen`` has the file hash and number of each page so far. A copy would be taught as another pen."""
    finder = hashlib.sha256(finder_path(AS_SCAN.finder).read_bytes()).hexdigest()
    tasks, keys, skipped, copies = [], [], [], 0
    for document in find_documents(inputs, AS_SCAN.kind):
        try:
            content, count = document.sha256(), document.page_count(AS_SCAN)
        except InputError as error:
            skipped.append(str(error))
            continue
        new = [number for number in range(1, count + 1) if (content, number) not in seen]
        copies += count - len(new)
        seen.update((content, number) for number in new)
        tasks += [(document, number) for number in new]
        keys += [("words of a page", content, number, finder) for number in new]
    pages = []
    for (document, number), file in zip(tasks, cached_files(keys, _search, tasks.__getitem__, "finding"), strict=True):
        with opened(file) as stored:
            if "problem" in stored.offset_keys():
                skipped.append(f"{document.path}, page {number}: {stored.get_tensor('problem').tobytes().decode()}")
            else:
                pages.append(
                    _Found(document.path.absolute(), number, file, *map(stored.get_tensor, ("boxes", "capture")))
                )
    if not pages and not copies:
        raise InputError(f"{folder}: holds no page with two handwritten words ({skipped[0]})")
    log.info("%s: %d words on %d pages", folder, sum(len(page.boxes) for page in pages), len(pages))
    if copies:
        log.warning("left out %d pages that are copies of others, or have labels", copies)
    if skipped:
        log.warning("skipped %d, among them:\n  %s", len(skipped), "\n  ".join(skipped[:MOST_NAMED]))
    return pages


def _search(document: Document, number: int) -> Arrays:
    try:
        page = document.read(AS_SCAN, number - 1)
        if len(words := words_on(page)) < 2:
            raise CannotJudge("insufficient_ink", "fewer than two handwritten words were found")
        capture.check_capture(page.rgb(), [box for box, _ in words])
    except (InputError, CannotJudge) as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno:  # not the file's content, so not cached
            raise
        problem = str(error).removeprefix(f"{document.path}: ")
        return {"problem": np.frombuffer(problem.encode(errors="replace"), np.uint8)}
    words = [words[at] for at in np.sort(np.random.default_rng(0).permutation(len(words))[:MOST_WORDS])]
    crops = [word.pixels for _, word in words]
    papers = np.log([np.percentile(crop[::2, ::2], 70, (0, 1)).clip(1) for crop in crops])
    return {
        "boxes": np.array([box for box, _ in words]),
        "capture": np.append(np.median(papers, 0), papers.mean(1).std()).astype(np.float32),
        **{f"crop{n}": crop for n, crop in enumerate(crops)},
        **{f"allowed{n}": np.asarray(word.pieces, bool) for n, (_, word) in enumerate(words)},
    }


def _couples(pages: Sequence[_Found]) -> np.ndarray:
    """For each page, the position of its couple's first. Pages of one subfolder go together where they can.

    The order is that of the contents' hashes, because files that follow each other often share a pen.
    """
    order = np.argsort([Path(page.file).name for page in pages]).astype(int)
    couple, parents = np.arange(len(pages)), np.array([str(pages[at].path.parent) for at in order])
    runs = [order[own] for own in indices_by(parents)]
    for run in (*runs, np.array([run[-1] for run in runs if len(run) % 2], int)):
        couple[run[1::2]] = run[: len(run) - len(run) % 2 : 2]
    return couple

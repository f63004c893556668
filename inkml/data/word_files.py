"""Labelled words from users' files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from inkml.data.cache import Arrays, LazyArrays, Stored, cached_files
from inkml.data.word_set import WordSet
from inkml.io.documents import Document, blaming, open_document
from inkml.io.images import IMAGE_SUFFIXES
from inkml.io.tables import BOX_COLUMNS, Row, read_table
from inkml.records import Box, InputError
from inkml.settings import Settings

AS_SCAN = Settings(kind="scan")


def _cut_out(document: Document, page: int, boxes: Sequence[Box]) -> Arrays:
    if not 1 <= page <= document.page_count(AS_SCAN):
        raise InputError(f"{document.path}: has no page {page}")
    scan = document.read(AS_SCAN, page - 1)
    with blaming(document.path):
        return {f"crop{n}": scan.rgb(box) for n, box in enumerate(boxes)}


def _read_whole(document: Document) -> Arrays:
    return {"crop": document.read_only_page(AS_SCAN).rgb()}


def label(row: Row, column: str) -> str:
    """Spreadsheets change the case of names, and write 7 as 7.0 in a column that has gaps."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", row.cells.get(column, "")).lower()


PlacedRows = list[tuple[Path, Row]]


def load_words(placed: PlacedRows, pens_are_global: bool = True) -> WordSet:
    by_page: dict[tuple[Path, int], list[Row]] = {}
    for path, row in placed:
        if row.cells["pen"]:
            by_page.setdefault((path.resolve(), row.page()), []).append(row)
    if not by_page:
        raise InputError(f"{placed[0][1].table}: no row names a pen")
    tasks = [(open_document(path), page, [row.box() for row in own]) for (path, page), own in by_page.items()]
    keys = [("boxes", document.sha256(), page, boxes) for document, page, boxes in tasks]
    stored = zip(cached_files(keys, _cut_out, tasks.__getitem__, "reading"), by_page.values(), strict=True)
    crops = LazyArrays(Stored(file, f"crop{n}") for file, own in stored for n in range(len(own)))
    rows = [row for own in by_page.values() for row in own]
    names = [own[0].cells["image"] + f"#{page}" * (page > 1) for (_, page), own in by_page.items() for _ in own]
    pens, writers = ([label(row, column) for row in rows] for column in ("pen", "writer"))
    papers = [label(row, "paper") or label(row, "bank") for row in rows]
    words = WordSet.of(crops, pens, names, writers, papers, pens_are_global)
    sources = [(str(path), page) for (path, page), own in by_page.items() for _ in own]
    return replace(words, boxes=[row.box() for row in rows], files=sources)


def table_rows(path: Path) -> PlacedRows:
    """A CSV with ``image,x0,y0,x1,y1,pen``, and optionally ``page``, ``writer`` and ``paper`` (or ``bank``)."""
    return [(row.path("image"), row) for row in read_table(path, (*BOX_COLUMNS, "pen"))]


def _pictures_under(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    found = folder.rglob("[!.]*")
    return sorted(path for path in found if path.suffix.lower() in IMAGE_SUFFIXES)


def idrbt_rows(folder: Path) -> PlacedRows:
    """The IDRBT Cheque Image Dataset under its publisher's file names, with this project's word boxes."""

    def number(name: str) -> str:
        return re.sub(r"\D", "", Path(name).stem)

    cheques = {number(path.name): path for path in _pictures_under(folder)}
    rows = read_table(str(files("inkml.data") / "idrbt_words.csv"), BOX_COLUMNS)
    rows = [row for row in rows if number(row.cells["image"]) in cheques]
    if not rows:
        raise InputError(f"{folder}: holds no IDRBT cheque; expected names such as 'Cheque 083654.tif'")
    return [(cheques[number(row.cells["image"])], row) for row in rows]


def load_crop_folders(folder: Path) -> WordSet:
    """``folder/PEN/word.png``, or ``folder/PEN/WRITER/word.png``."""
    paths = [path.relative_to(folder) for path in _pictures_under(folder) if path.parent != folder]
    if len({path.parts[0] for path in paths}) < 2:
        raise InputError(f"{folder}: expected at least two subfolders of word images, one for each pen")
    documents = [open_document(folder / path) for path in paths]
    keys = [("crop", document.sha256()) for document in documents]
    stored = cached_files(keys, _read_whole, lambda at: (documents[at],), "reading")
    writers = [path.parts[1] if len(path.parts) > 2 else "" for path in paths]
    words = WordSet.of(LazyArrays(Stored(file, "crop") for file in stored), [p.parts[0] for p in paths], paths, writers)
    return replace(words, files=[(str(document.path.absolute()), 1) for document in documents])

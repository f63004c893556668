"""People's verdicts on pages, matched to a run's records."""

import math
import re
from collections import defaultdict
from pathlib import Path, PurePath
from typing import NamedTuple

from inkml.archive.locations import document_key, location_of, places_of
from inkml.archive.results import read_records
from inkml.io.tables import Row, read_table
from inkml.records import InputError

ANSWERS = dict.fromkeys(("1", "true", "yes", "y", "confirmed"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "dismissed"), False
)


class Label(NamedTuple):
    """On one page, or on a whole file."""

    altered: bool
    pages: list[tuple[str | None, float]]  # each one's kind and score, which is minus infinity if it was not judged


class Labels(NamedTuple):
    labels: list[Label]
    pages: set[tuple[str, int]]  # all that they cover, by document and number
    outdated: int  # rows left out, since their file has changed


def read_labels(table: Path, results: Path) -> Labels:
    """``path``, and ``altered`` or the queue's ``decision``; optionally ``page`` and ``sha256``."""
    rows = read_table(table, ("path",))
    if not {"altered", "decision"} & rows[0].cells.keys():
        raise InputError(f"{table}: found no header with the columns path and altered, or path and decision")
    answered = [(row, answer) for row in rows if (answer := _answer(row)) is not None]
    if not answered:
        raise InputError(f"{table}: no row says whether its page is altered")
    documents = _Documents(results, [row for row, _ in answered])
    answers: dict[tuple[str, tuple[int, ...]], bool] = {}
    outdated = 0
    for row, answer in answered:
        if (key := documents.named_by(row)) is None:
            outdated += 1
            continue
        numbers = (row.page(),) if row.cells.get("page") else tuple(documents.pages[key])
        if numbers[0] not in documents.pages[key]:
            raise row.error(f"page {numbers[0]} of {row.cells['path']} is not among the results")
        if answers.setdefault((key, numbers), answer) != answer:
            raise row.error(f"{row.cells['path']} is labelled both as altered and as not altered")
    labels = [Label(answer, [documents.pages[key][n] for n in numbers]) for (key, numbers), answer in answers.items()]
    return Labels(labels, {(key, number) for key, numbers in answers for number in numbers}, outdated)


def _answer(row: Row) -> bool | None:
    """None for a row with only a note."""
    column = "altered" if row.cells.get("altered") else "decision"
    if not (text := row.cells.get(column)):
        return None
    answer = ANSWERS.get(re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", text.lower()))  # 1.0 and 1E+00 are 1
    if answer is None:
        raise row.error(f"{column} is {text!r}; expected confirmed or dismissed, 1 or 0, yes or no, true or false")
    return answer


def _spellings(row: Row) -> list[str]:
    """As written, and without the apostrophe that keeps a spreadsheet from running it."""
    text = row.cells["path"]
    return [each.replace("\\", "/") for each in dict.fromkeys((text, text.removeprefix("'")))]


class _Documents:
    """Those of the results that the rows may mean."""

    def __init__(self, results: Path, rows: list[Row]) -> None:
        self.pages: dict[str, dict[int, tuple[str | None, float]]] = defaultdict(dict)
        self.hashes: dict[str, str | None] = {}
        self.known_as: dict[object, set[str]] = defaultdict(set)
        folder, hashes = results.parent.resolve(), {row.cells.get("sha256", "").lower() for row in rows}
        names = {PurePath(text).name for row in rows for text in _spellings(row)}
        names |= {row.path("path").resolve().name for row in rows}
        for record in read_records(results):
            typed, sha256 = record["path"].replace("\\", "/"), record.get("sha256")
            source = PurePath((record.get("source") or {}).get("absolute", typed))
            if sha256 not in hashes and not {PurePath(typed).name, source.name} & names:
                continue
            key, score = document_key(record), record["score"]
            if key not in self.hashes:
                places = places_of(record, folder)
                for name in (typed, ("sha256", sha256), *places, *map(Path.resolve, places)):
                    self.known_as[name].add(key)
            self.hashes[key] = sha256
            self.pages[key][record["page"]] = record["kind"], -math.inf if score is None else score

    def named_by(self, row: Row) -> str | None:
        """None if the row is about an earlier version of its file."""
        texts, sha256 = _spellings(row), row.cells.get("sha256", "").lower()
        beside, here = ([location_of(start / text) for text in texts] for start in (row.table.parent, Path()))
        names = (*beside, *texts, *here, *map(Path.resolve, beside))
        named = [self.known_as[name] for name in names if name in self.known_as]
        # A spreadsheet may have turned a name such as 0012 into a number; the hash still tells.
        for keys in named or [self.known_as.get(("sha256", sha256), set())]:
            fitting = [key for key in keys if sha256 in ("", self.hashes[key])]
            if len(fitting) > 1:
                raise row.error(f"{len(fitting)} of the results are named {row.cells['path']}; give its whole path")
            if fitting:
                return fitting[0]
        if not named:
            raise row.error(f"{row.cells['path']} is not among the results")
        return None

"""``inkml report``: reports after the run, for the pages worth reading. Each page is scored again as it was then."""

import json
from collections.abc import Collection, Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inkml import __version__
from inkml.archive.lists import budget_for, ranked, row_of
from inkml.archive.locations import document_key, places_of, source_of
from inkml.archive.results import read_notes, read_records
from inkml.io.documents import open_document
from inkml.io.page import Page
from inkml.records import Box, FieldResult, InputError, PageResult, Region, Zone
from inkml.report.document import Section, draw_section, write_report
from inkml.report.files import is_current
from inkml.settings import SettingsError

if TYPE_CHECKING:
    from inkml.scanner.predictor import Scanner

SCORE_TOLERANCE = 0.02  # another device or batch rounds differently
PARTS = {
    "weights": "other weights; name those with --model",
    "architecture": "another model; name it with --model",
    "finder": "other weights for the handwriting finder",
    "white": "another white reference",
    "dark": "another dark reference",
}


def chosen_documents(results: Path, top: int | None, ranks: Collection[int]) -> list[list[dict]]:
    """The records of each document with a page among the queue's first ``top`` or its ``ranks``, or else flagged."""
    budget = budget_for(results)
    rows = ranked(row_of(record, budget) for record in read_records(results))
    if max(ranks, default=0) > len(rows):
        raise SettingsError(f"--rank {max(ranks)}: {results} holds {len(rows)} pages")
    pages = rows[: top or 0] + [rows[rank - 1] for rank in ranks] or [row for row in rows if row.flagged]
    documents: dict[str, list[dict]] = {row.document: [] for row in pages}
    for record in read_records(results):
        if (key := document_key(record)) in documents:
            documents[key].append(record)
    return list(documents.values())


def write_reports(
    documents: list[list[dict]], folder: Path, model: str | None, device: str
) -> Iterator[Path | InputError | None]:
    """For each document its new report, why it has none, or None if its report was current."""
    folder, notes = folder.resolve(), read_notes(folder)
    weights = str(Path(model).resolve()) if model and Path(model).is_file() else model or notes.get("model", "default")
    scanners: dict[str, Scanner] = {}

    def write(records: list[dict]) -> Path | None:
        source, identity = source_of(records[0], folder), records[0].get("model", {})
        _check_version(identity)
        _check_unchanged(source, records)
        if is_current(folder, records):
            return None
        windows = any("windows" in record for record in records)
        with chdir(_directory(notes, folder)):
            if (key := json.dumps([identity, windows])) not in scanners:
                scanners[key] = _scanner(identity, weights, device, windows)
            return write_report(list(_sections(records, source, folder, scanners[key])))

    for records in documents:
        try:
            yield write(records)
        except InputError as error:
            yield error


def _check_unchanged(source: Path, records: list[dict]) -> None:
    if all(record["verdict"] == "error" for record in records):  # their report shows nothing of the file
        return
    if not source.exists():
        raise InputError(f"{source}: is no longer there, so no report was written")
    if open_document(source).sha256() != records[0].get("sha256"):
        raise InputError(f"{source}: has changed since it was scored, so no report was written; scan it again")


def _directory(notes: dict[str, Any], folder: Path) -> Path:
    """Where the run's relative names of weights and references start: where it ran, or where that has moved to."""
    places = places_of({"source": notes["directory"]}, folder) if notes else []
    return next((place for place in reversed(places) if place.is_dir()), Path.cwd())


def _check_version(identity: dict[str, Any]) -> None:
    if (version := identity.get("inkml")) != __version__:
        raise SettingsError(
            f"these pages were scored by inkml {version}, whose results inkml {__version__} cannot repeat; "
            "scan them again with --report into another folder"
        )


def _scanner(identity: dict[str, Any], model: str, device: str, windows: bool) -> Scanner:
    from inkml.scanner.predictor import Scanner

    zones = [Zone(*each) for each in identity.get("fields", ())] or None
    scanner = Scanner(model, identity["settings"], device, windows, fields=zones)
    for part, cause in PARTS.items():
        if scanner.identity.get(part) != identity.get(part):
            raise SettingsError(f"no report can agree with these pages, which were scored with {cause}")
    return scanner


def _sections(records: list[dict], source: Path, folder: Path, scanner: Scanner) -> Iterator[Section]:
    from inkml.scanner.predictor import Task

    document = open_document(source)
    for record in records:
        boxes = [Box(*each) for each in record["boxes"]] if "boxes" in record else None
        failed = record["verdict"] == "error"
        page = InputError(record["reason"]) if failed else document.read(scanner.settings, record["page"] - 1)
        (result,) = scanner.judge([Task(page, boxes, record["path"], record["page"], record["sha256"])])
        if not _agrees(result, record):
            raise InputError(
                f"{source}: page {record['page']} no longer gives the result in its record, so no report was written; "
                "try the --device that scanned it, or scan it again with --report"
            )
        yield draw_section(folder, _as_recorded(result, record), record, page if isinstance(page, Page) else None)


def _agrees(result: PageResult, record: dict) -> bool:
    regions = [(list(each.box), each.ink) for each in result.regions]
    return (
        result.ink_verdict == record["ink_verdict"]
        and abs((result.score or 0) - (record["score"] or 0)) <= SCORE_TOLERANCE
        and regions == [(each["box"], each["ink"]) for each in record["regions"]]
    )


def _as_recorded(result: PageResult, record: dict) -> PageResult:
    """With the record's own numbers, to the last digit."""
    return replace(
        result,
        **{name: record[name] for name in ("verdict", "score", "score_between_lines", "examined")},
        regions=[Region(**each | {"box": Box(*each["box"])}) for each in record["regions"]],
        fields=[FieldResult(**each) for each in record["fields"]] if "fields" in record else None,
    )

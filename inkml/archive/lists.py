"""Keeps a results folder's lists and reports in step with its records and its review budget."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from inkml.archive.locations import Record, document_key, key_from
from inkml.archive.outputs import is_own, replacing
from inkml.archive.results import RESULTS, read_notes, read_records, results_file, threshold_of, with_threshold
from inkml.io.documents import blaming
from inkml.records import InputError, verdict_of
from inkml.report import files
from inkml.report.flags import Budget
from inkml.report.index import Row, queue_html

INDEX, CALIBRATION, CALIBRATED = "index.html", "calibration.json", "calibrated.jsonl"
CALIBRATED_INDEX = "calibrated.html"
CALIBRATION_FORMAT = 2


def model_key(model: Mapping[str, Any]) -> str:
    """The same for all records whose scores compare."""
    return key_from(json.dumps(with_threshold(model, None), sort_keys=True))


def scores_key(scores: Iterable[float | None]) -> str:
    return hashlib.sha256(repr(sorted(float(each) for each in scores if each is not None)).encode()).hexdigest()[:16]


def read_calibration(folder: Path) -> dict[str, Any] | None:
    """Format 1 is given what it lacks, from the records that were written with it."""
    path = folder / CALIBRATION
    if not (path.is_file() and path.stat().st_size and is_own(path)):
        return None
    with blaming(path):
        stored = json.loads(path.read_text())
        if stored["format"] > CALIBRATION_FORMAT:
            raise InputError("was written by a newer inkml")
    if stored["format"] > 1:
        return stored
    if not (folder / CALIBRATED).exists():
        return None
    kinds, scores, model = {}, [], {}
    for record in read_records(folder / CALIBRATED):
        model = record.get("model", {})
        scores.append(record["score"])
        kinds[record["kind"]] = {"threshold": stored["threshold"], "is_calibrated": record["kind"] is not None}
    return stored | {"kinds": kinds, "results": RESULTS, "model": model_key(model), "scores": scores_key(scores)}


def uncalibrated(results: Path) -> Path:
    """The file of records that ``results`` names, or the one that it was calibrated from."""
    results = results_file(results)
    calibration = read_calibration(results.parent) if results.name == CALIBRATED else None
    origin = results.with_name(calibration["results"]) if calibration else results
    return origin if origin.exists() else results


def budget_for(results: Path) -> Budget:
    """The folder's review budget, if it was set for the model and settings of these results."""
    calibration, first = read_calibration(results.parent), next(read_records(results), None)
    if not (calibration and first and model_key(first.get("model", {})) == calibration["model"]):
        return Budget()
    kinds = calibration["kinds"].items()
    return Budget(calibration["alert_rate"], {kind: each["threshold"] for kind, each in kinds if each["is_calibrated"]})


def has_more_than_an_index(folder: Path) -> bool:
    return any((folder / name).exists() for name in (files.FOLDER, CALIBRATION, CALIBRATED))


def mark_lists(folder: Path, notice: str, names: Iterable[str] = (INDEX, CALIBRATED_INDEX)) -> None:
    for path in (folder / name for name in names):
        if path.is_file() and is_own(path):
            files.mark_outdated(path, notice)


def write_lists(folder: Path) -> None:
    """Write the queue, and with a review budget its copy and ``calibrated.jsonl``. Reports are brought into step."""
    calibration, lists = read_calibration(folder), {}
    if (folder / RESULTS).exists():
        lists[INDEX] = folder / RESULTS
    if calibration and (origin := folder / calibration["results"]).exists() and budget_for(origin).thresholds:
        _write_calibrated(origin, budget_for(origin))
        lists[CALIBRATED_INDEX] = origin
    else:
        _retire_calibrated(folder)
    pages = {results: _queue(results, calibration) for results in dict.fromkeys(lists.values())}
    for name, results in lists.items():
        with replacing(folder / name) as partial:
            partial.write_text(pages[results], encoding="utf-8", errors="replace")


def _retire_calibrated(folder: Path) -> None:
    mark_lists(
        folder, f"Its review budget no longer applies to this folder's results. Open {INDEX}.", [CALIBRATED_INDEX]
    )
    if (path := folder / CALIBRATED).is_file() and (folder / RESULTS).exists() and is_own(path):
        path.replace(path.with_suffix(".outdated.jsonl"))


def _write_calibrated(results: Path, budget: Budget) -> None:
    with replacing(results.with_name(CALIBRATED)) as partial, partial.open("w", encoding="utf-8") as stream:
        for record in read_records(results):
            limit = budget.threshold(record["kind"], threshold_of(record))
            if record["score"] is not None:
                record["verdict"] = verdict_of(record["score"], record.get("score_between_lines") or 0, limit)
                record["flagged"] = record["score"] > limit
            stream.write(json.dumps(record | {"model": with_threshold(record.get("model", {}), limit)}) + "\n")


def row_of(record: Record, budget: Budget) -> Row:
    return Row.of(record, document_key(record), budget.threshold(record["kind"], threshold_of(record)))


def ranked(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.rank)


def _queue(results: Path, calibration: dict[str, Any] | None) -> str:
    folder, budget = results.parent, budget_for(results)
    pages: dict[tuple[str, int], Row] = {}  # a stopped rescan leaves a page's new record after its old one
    sources, has_reports = {}, (folder / files.FOLDER).is_dir()
    for (key, _), group in groupby(read_records(results), lambda each: (document_key(each), each.get("sha256"))):
        records = list(group)
        own = [row_of(record, budget) for record in records]
        pages |= {(key, row.page): row for row in (_with_report(own, records, folder, budget) if has_reports else own)}
        sources[key] = records[0]["path"], (records[0].get("source") or {}).get("absolute")
    if results.name == RESULTS:  # another file may be an old copy
        for stem in {row.outdated for row in pages.values() if row.outdated}:
            files.retire_report(folder / stem)
    # Files that were scanned under one name, from different folders, are told apart.
    uses = Counter(name for name, _ in sources.values())
    names = {key: place if place and uses[name] > 1 else name for key, (name, place) in sources.items()}
    rows = [row._replace(name=names[row.document]) for row in ranked(pages.values())]
    is_origin = calibration is not None and bool(budget.thresholds) and calibration["results"] == results.name
    changed = calibration is not None and is_origin and calibration["scores"] != scores_key(row.score for row in rows)
    return queue_html(rows, budget, read_notes(folder).get("passed_over", {}), changed)


def _with_report(rows: list[Row], records: list[dict], folder: Path, budget: Budget) -> list[Row]:
    """Link a document's rows to its report, if that shows their records."""
    stem = files.report_stem(records[0])
    if not (report := folder / f"{stem}.html").is_file():
        return rows
    contents, fingerprints = files.contents_of(report), [files.fingerprint(record) for record in records]
    if contents is None:  # one of 0.1, which ends with its file's hash
        is_right = f"<td>{records[0].get('sha256') or 'not read'}</td>".encode() in report.read_bytes()[-20_000:]
        return [row._replace(report=stem) if is_right else row._replace(outdated=stem) for row in rows]
    if contents.pages.issuperset(fingerprints):
        if contents.budget != str(budget):
            files.apply_budget(report, budget)
        return [row._replace(report=stem, fingerprint=own) for row, own in zip(rows, fingerprints, strict=True)]
    return [row._replace(outdated=stem) for row in rows]

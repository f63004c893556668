"""Reading a run's records, and the notes that it leaves for the commands that follow."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inkml.archive.locations import Record, source_field
from inkml.archive.outputs import replacing
from inkml.io.documents import blaming
from inkml.records import SCHEMA, InputError, ink_verdict_of

RESULTS = "results.jsonl"
NOTES, NOTES_FORMAT = "inkml-run.json", 1
SCAN_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pdf")  # of schema 1


def results_file(path: Path) -> Path:
    return path / RESULTS if path.is_dir() else path


def read_records(path: Path) -> Iterator[dict]:
    """Each with ``kind``, ``ink_verdict`` and ``flagged``, which schema 1 did not store."""
    with blaming(path), path.open(encoding="utf-8") as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError:
                raise InputError(f"line {number} is not a whole record; run the scan again to repair it") from None
            if not isinstance(record, dict) or not record.keys() >= {"path", "page", "verdict", "score"}:
                raise InputError(f"line {number} is not an inkml record")
            if record.get("schema", SCHEMA) > SCHEMA:
                raise InputError(f"record schema {record['schema']} needs a newer inkml")
            yield record if "ink_verdict" in record else _completed(record)


def _completed(record: dict) -> dict:
    verdict, score, kind = record["verdict"], record["score"], _settings(record).get("kind", "auto")
    if kind == "auto":
        kind = "scan" if record["path"].lower().endswith(SCAN_SUFFIXES) else "cube"
    return record | {
        "kind": None if verdict == "error" else record.get("kind", kind),
        "ink_verdict": ink_verdict_of(verdict, score, record.get("score_between_lines")),
        "flagged": None if score is None else verdict == "mixed_line",
    }


def _settings(record: Record) -> dict[str, Any]:
    return record.get("model", {}).get("settings", {})


def threshold_of(record: Record) -> float:
    return _settings(record).get("threshold", 0.0)


def with_threshold(model: Mapping[str, Any], threshold: float | None) -> dict[str, Any]:
    return {**model, "settings": {**model.get("settings", {}), "threshold": threshold}}


def write_notes(folder: Path, model: str, directory: Path, passed_over: Mapping[str, int]) -> bool:
    """``directory`` is where the run's relative paths start. Returns whether the notes are news."""
    notes = {
        "format": NOTES_FORMAT,
        "model": model,
        "directory": source_field(directory.resolve(), folder.resolve()),
        "passed_over": dict(sorted(passed_over.items(), key=lambda each: (-each[1], each[0]))),
    }
    if is_news := notes != read_notes(folder):
        with replacing(folder / NOTES, force=True) as partial:
            partial.write_text(json.dumps(notes, indent=2) + "\n")
    return is_news


def read_notes(folder: Path) -> dict[str, Any]:
    with blaming(path := folder / NOTES):
        return json.loads(path.read_text()) if path.exists() else {}

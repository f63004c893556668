"""Reading and exporting a run's records."""

import csv
import json
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from inkml.io.documents import blaming
from inkml.io.tables import BOX_COLUMNS, as_text
from inkml.records import SCHEMA, InputError
from inkml.settings import SettingsError

COLUMNS = ("path", "page", "verdict", "score", "score_between_lines", "reason", "sha256")


def results_file(path: Path) -> Path:
    return path / "results.jsonl" if path.is_dir() else path


def read_records(path: Path) -> Iterator[dict]:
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
            yield record


def export(results: Path, target: Path, regions: bool = False) -> None:
    """One row a page as CSV or Parquet; or one row a region, as a CSV that ``--regions`` reads."""
    kind = target.suffix.lower()
    if kind not in ((".csv",) if regions else (".csv", ".parquet")):
        raise SettingsError(f"{target}: expected a name that ends in .csv" + " or .parquet" * (not regions))
    records, partial = read_records(results_file(results)), target.with_name(f"{target.name}.partial")
    try:
        if kind == ".parquet":
            _write_parquet(records, partial)
        else:
            # The byte-order mark tells spreadsheets that the text is UTF-8.
            with partial.open("w", newline="", encoding="utf-8-sig", errors="replace") as stream:
                rows = _region_rows(records, target.parent) if regions else _page_rows(records)
                csv.writer(stream).writerows(map(as_text, row) for row in rows)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _page_rows(records: Iterator[dict]) -> Iterator[tuple]:
    yield COLUMNS
    yield from (tuple(record.get(name) for name in COLUMNS) for record in records)


def _region_rows(records: Iterator[dict], folder: Path) -> Iterator[tuple]:
    yield (*BOX_COLUMNS, "page", "line", "ink")
    for record in records:
        image = os.path.relpath(record["path"], folder)
        image = image if as_text(image) == image else f"./{image}"
        yield from ((image, *each["box"], record["page"], each["line"], each["ink"]) for each in record["regions"])


def _write_parquet(records: Iterator[dict], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    text, number, whole = pa.string(), pa.float64(), pa.int32()
    region = pa.struct({"box": pa.list_(whole), "line": whole, "ink": whole})
    types = (text, whole, text, number, number, text, text)
    schema = pa.schema(
        {**dict(zip(COLUMNS, types, strict=True)), "regions": pa.list_(region), "model": text, "schema": whole}
    )
    with parquet.ParquetWriter(path, schema) as writer:
        while rows := list(islice(records, 10_000)):
            for row in rows:
                row["model"] = json.dumps(row.get("model"))
                row |= {
                    name: row[name].encode(errors="replace").decode() for name in ("path", "reason") if row.get(name)
                }
            writer.write_table(pa.Table.from_pylist(rows, schema))

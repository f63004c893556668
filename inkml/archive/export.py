"""A run's records as CSV or Parquet."""

import csv
import json
import os
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from inkml.archive.locations import source_of
from inkml.archive.outputs import replacing
from inkml.archive.results import read_records, results_file, threshold_of
from inkml.io.tables import BOX_COLUMNS, as_text
from inkml.settings import SettingsError

COLUMNS = {
    "path": "string",
    "page": "int32",
    "verdict": "string",
    "score": "float64",
    "score_between_lines": "float64",
    "reason": "string",
    "sha256": "string",
    "ink_verdict": "string",
    "flagged": "bool",
    "threshold": "float64",
    "kind": "string",
    "examined": "float64",
    "caution": "string",
    "source": "string",
}


def export(results: Path, target: Path, regions: bool = False) -> None:
    """One row a page as CSV or Parquet; or one row a region, as a CSV that ``--regions`` reads."""
    kind = target.suffix.lower()
    if kind not in ((".csv",) if regions else (".csv", ".parquet")):
        raise SettingsError(f"{target}: expected a name that ends in .csv" + " or .parquet" * (not regions))
    if not target.parent.is_dir():
        raise SettingsError(f"{target}: its folder does not exist")
    results = results_file(results)
    with replacing(target, force=True) as partial:
        if kind == ".parquet":
            _write_parquet(results, partial)
            return
        # The byte-order mark tells spreadsheets that the text is UTF-8.
        with partial.open("w", newline="", encoding="utf-8-sig", errors="replace") as stream:
            rows = _region_rows(results, target.parent.resolve()) if regions else _page_rows(results)
            csv.writer(stream).writerows(map(as_text, row) for row in rows)


def _pages(results: Path) -> Iterator[dict]:
    for record in read_records(results):
        yield record | {"threshold": threshold_of(record), "source": (record.get("source") or {}).get("absolute")}


def _page_rows(results: Path) -> Iterator[tuple]:
    models = (record.get("model", {}) for record in read_records(results))
    names = list(dict.fromkeys(zone[0] for model in models for zone in model.get("fields", ())))
    yield (*COLUMNS, *(f"field.{name}.{part}" for name in names for part in ("verdict", "score")))
    for page in _pages(results):
        fields = {each["name"]: each for each in page.get("fields") or ()}
        own = (fields.get(name, {}).get(part) for name in names for part in ("verdict", "score"))
        yield (*map(page.get, COLUMNS), *own)


def _region_rows(results: Path, folder: Path) -> Iterator[tuple]:
    yield (*BOX_COLUMNS, "page", "line", "ink", "score")
    for record in read_records(results):
        if not record.get("regions"):
            continue
        source = source_of(record, results.parent)
        image = os.path.relpath(source, folder) if source.drive == folder.drive else str(source)
        image = image if as_text(image) == image == image.lstrip() else f"./{image}"
        for each in record["regions"]:
            yield (image, *each["box"], record["page"], each["line"], each["ink"], each.get("score"))


def _write_parquet(results: Path, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    text, number, whole = pa.string(), pa.float64(), pa.int32()
    region = pa.struct({"box": pa.list_(whole), "line": whole, "ink": whole, "score": number})
    field = pa.struct({"name": text, "verdict": text, "score": number})
    nested = {"regions": pa.list_(region), "fields": pa.list_(field), "model": text, "schema": whole}
    schema = pa.schema({name: pa.type_for_alias(alias) for name, alias in COLUMNS.items()} | nested)
    pages = _pages(results)
    with parquet.ParquetWriter(path, schema) as writer:
        for rows in batched(pages, 10_000, strict=False):
            for row in rows:
                row["model"] = json.dumps(row.get("model"))
                names = (name for name in ("path", "reason", "source") if row.get(name))
                row |= {name: row[name].encode(errors="replace").decode() for name in names}
            writer.write_table(pa.Table.from_pylist(rows, schema))

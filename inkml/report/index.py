"""A ranked list of a run's pages. The browser draws fifty rows at a time, however many there are."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from inkml.report.templating import report_stem, write_html


def write_index(records: Iterable[dict], path: Path) -> None:
    has_reports, rows = (path.parent / "reports").is_dir(), []
    for record in records:
        stem = report_stem(record["path"]) if has_reports else None
        report = str(stem) if stem and Path(f"{path.parent / stem}.html").exists() else ""
        rows.append(
            (record["score"], record["verdict"], record["path"], record["page"], record.get("reason") or "", report)
        )
    rows.sort(key=lambda row: (row[0] is None, -(row[0] or 0), row[2], row[3]))
    counts, unjudged = Counter(row[1] for row in rows), sum(row[0] is None for row in rows)
    write_html(path, "index.html", rows=rows, total=len(rows), counts=counts, unjudged=unjudged)

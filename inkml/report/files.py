"""Where a document's report lies, and whether it still agrees with its records."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import escape

from inkml.report.flags import Budget, reflagged

FOLDER = "reports"
CONTENTS = re.compile(r'<meta name="inkml-pages" content="([^"]*)" data-budget="([^"]*)">')
NOTICE = re.compile(r'(?:<p class="outdated" role="alert">.*?</p>)?<h1')
PICTURES = ("thumb.jpg", "overlay.png", "mask.png")
MOVES_WITH_THE_FILE = ("path", "source", "reason")

Record = Mapping[str, Any]


class Contents(NamedTuple):
    pages: frozenset[str]  # the `fingerprint` of each record that the report shows
    budget: str


def report_stem(record: Record) -> str:
    """From the results folder, without a suffix; safe as a file name and in a URL. Schema 1 has no ``document``."""
    code = record.get("document") or hashlib.sha256(os.fsencode(record["path"])).hexdigest()[:12]
    return f"{FOLDER}/{code[:2]}/{re.sub(r'[^A-Za-z0-9_]+', '-', Path(record['path']).stem)[:60]}-{code}"


def fingerprint(record: Record) -> str:
    lasting = {name: value for name, value in record.items() if name not in MOVES_WITH_THE_FILE}
    return hashlib.sha256(json.dumps(lasting, sort_keys=True).encode()).hexdigest()[:10]


def contents_of(report: Path) -> Contents | None:
    """None if the report is absent, or does not say what it shows."""
    try:
        with report.open(encoding="utf-8") as stream:
            found = CONTENTS.search("".join(stream.readline() for _ in range(6)))
    except OSError, ValueError:
        return None
    return found and Contents(frozenset(found[1].split()), found[2])


def is_current(folder: Path, records: Sequence[Record]) -> bool:
    """Whether a document's report exists and shows these records."""
    contents = contents_of(folder / f"{report_stem(records[0])}.html")
    return contents is not None and contents.pages.issuperset(map(fingerprint, records))


def apply_budget(report: Path, budget: Budget) -> None:
    html = CONTENTS.sub(lambda found: _contents_tag(found[1], str(budget)), report.read_text("utf-8"), count=1)
    write_whole(report, reflagged(html, budget))


def retire_report(stem: Path) -> None:
    """Mark a report that its records have left behind. The pictures beside it cannot be marked, so they go."""
    if (contents := contents_of(report := Path(f"{stem}.html"))) and contents.pages:
        remove_pictures(stem, range(1, len(contents.pages) + 1))
        mark_outdated(report, "The file has been scanned again since, and has changed or given another result.")


def remove_pictures(stem: Path, pages: Iterable[int]) -> None:
    for page in pages:
        for name in PICTURES:
            Path(f"{stem}.{page}.{name}").unlink(missing_ok=True)


def mark_outdated(page: Path, notice: str) -> None:
    """Say so at the top of a report or a list. The rest stays, since it may be all that is left of an earlier file."""
    html = CONTENTS.sub(_contents_tag("", ""), page.read_text("utf-8"), count=1)
    banner = f'<p class="outdated" role="alert"><b>Out of date.</b> {escape(notice)}</p><h1'
    write_whole(page, NOTICE.sub(lambda _: banner, html, count=1))


def _contents_tag(pages: str, budget: str) -> str:
    return f'<meta name="inkml-pages" content="{pages}" data-budget="{budget}">'


def write_whole(path: Path, html: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(html, encoding="utf-8", errors="replace")  # file names need not be valid text
    partial.replace(path)

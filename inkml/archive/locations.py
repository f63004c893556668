"""Which document a record belongs to, and where its file is now.

A record's ``path`` is as it was typed. A run adds ``document``, a key that stays the same when the file changes or
moves, and ``source``, the file's place both in full and from the results folder. One of those two survives a move.
"""

import ast
import hashlib
import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from inkml.io.documents import STATE, Document, open_document
from inkml.records import InputError

Record = Mapping[str, Any]


def location_of(path: Path) -> Path:
    """One spelling for each place. Links to one file stay separate documents."""
    is_folder = os.path.isdir(path)  # noqa: PTH112  (false where access is denied)
    return Path(os.path.realpath(path)) if is_folder else Path(os.path.realpath(path.parent), path.name)


def key_from(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def source_field(location: Path, results_folder: Path | None) -> dict[str, str | None]:
    """A record's ``source``. Both arguments are resolved already."""
    same_drive = results_folder is not None and results_folder.drive == location.drive
    relative = Path(os.path.relpath(location, results_folder)).as_posix() if same_drive else None
    return {"absolute": str(location), "relative": relative}


def document_key(record: Record) -> str:
    """Sixteen hexadecimal digits, shared by a document's pages and by no other document's."""
    return record.get("document") or key_from(record["path"], record.get("sha256"))


def source_of(record: Record, results_folder: Path) -> Path:
    """The absolute path of a record's file, from any working directory. It may no longer exist, or have changed."""
    places = places_of(record, results_folder.resolve())
    present = [place for place in places if os.path.exists(place)]  # noqa: PTH110  (false where access is denied)
    if len(present) > 1:
        return next((place for place in present if holds(place, record.get("sha256"))), present[0])
    return (present or places)[0]


def places_of(record: Record, results_folder: Path) -> list[Path]:
    """Where the file may be: first where it would be had it moved with the results."""
    if source := record.get("source"):
        beside = [results_folder / source["relative"]] if source["relative"] else []
        return list(dict.fromkeys(Path(os.path.normpath(place)) for place in (*beside, source["absolute"])))
    # No working directory was stored, so try the likely ones.
    noted = _noted_places(results_folder / STATE).get((record["path"], record.get("sha256")))
    guesses = [folder / record["path"] for folder in (Path.cwd(), results_folder, *results_folder.parents)]
    return list(dict.fromkeys(map(location_of, [noted, *guesses] if noted else guesses)))


def holds(path: Path, sha256: str | None) -> bool:
    """Whether the document at ``path`` has that hash."""
    return sha256 is not None and sha256_of(path) == sha256


def sha256_of(path: Path) -> str | None:
    try:
        document = open_document(path)
        return _sha256(document, *((stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, document.files)))
    except InputError, OSError:
        return None


@lru_cache(maxsize=8)  # a document's pages ask one after another
def _sha256(document: Document, *stamps: object) -> str:
    return document.sha256()


@lru_cache(maxsize=1)
def _noted_places(state: Path) -> dict[tuple[str, str | None], Path]:
    """Format 1 kept each document's absolute path, though not in its records."""
    try:
        with closing(sqlite3.connect(f"{state.as_uri()}?immutable=1", uri=True)) as database:
            rows = database.execute("SELECT key, records FROM documents WHERE key GLOB '[''\"]*'")
            firsts = ((ast.literal_eval(key), json.loads(records.partition("\n")[0])) for key, records in rows)
            return {(first["path"], first["sha256"]): Path(place) for place, first in firsts}
    except sqlite3.Error:
        return {}

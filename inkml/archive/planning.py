"""Matching a run's inputs with the documents that its folder already holds, wherever either has moved."""

import json
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from inkml.archive.jobs import Job
from inkml.archive.locations import holds, key_from, location_of, places_of, sha256_of, source_field
from inkml.archive.store import Store
from inkml.report.files import is_current

TABLE = "CREATE TEMPORARY TABLE wanted (location BLOB PRIMARY KEY, key TEXT UNIQUE, job BLOB)"
UNWANTED = "FROM documents WHERE key NOT IN (SELECT key FROM wanted)"


class Tally(NamedTuple):
    """Counts of pages."""

    verdicts: Counter[str]
    cautions: Counter[str]


class Plan:
    """This run's documents, each once. They are kept in the database, since there may be millions."""

    def __init__(self, store: Store, jobs: Iterable[Job], needs_reports: bool = False) -> None:
        self.store, self.query, self.needs_reports = store, store.database.execute, needs_reports
        self.query(TABLE)
        with store.database:
            self._follow_results_folder()
            for job in jobs:
                self._want(job)
            self._follow_moved_files()
            self._forget_failed_searches()
        #: How many are new, changed or failed last time.
        self.count: int = self.query("SELECT count(job) FROM wanted").fetchone()[0]

    def pending(self) -> Iterator[Job]:
        return (pickle.loads(job) for (job,) in self.query("SELECT job FROM wanted WHERE job NOT NULL"))

    def resumed(self) -> Iterator[str]:
        """The records of the documents that need no scoring."""
        rows = self.query("SELECT records FROM wanted JOIN documents USING (key) WHERE job IS NULL")
        return (line for (records,) in rows for line in records.splitlines())

    def tally(self) -> Tally:
        tally = Tally(Counter(), Counter())
        for verdicts, cautions in self.query("SELECT verdicts, cautions FROM wanted JOIN documents USING (key)"):
            tally.verdicts.update(verdicts.split())
            tally.cautions.update(json.loads(cautions))
        return tally

    def _want(self, job: Job) -> None:
        location = location_of(job.document.name)
        if self.query("SELECT 1 FROM wanted WHERE location = ?", (bytes(location),)).fetchone():
            return
        known = "SELECT key, size, stamps, request, sha256, verdicts FROM documents WHERE location = ?"
        is_done = False
        if stored := self.query(known, (bytes(location),)).fetchone():
            key, size, stamps, request, sha256, verdicts = stored
            is_done = (size, request) == (job.size, job.request) and "error" not in verdicts
            if is_done and self.needs_reports:
                is_done = is_current(self.store.folder, list(map(json.loads, self.store.records_of(key).splitlines())))
            if is_done and stamps != job.stamps and (is_done := holds(location, sha256)):
                self.query("UPDATE documents SET stamps = ? WHERE key = ?", (job.stamps, key))
        else:
            key = key_from(str(location))
            while self.query("SELECT 1 FROM documents WHERE key = ?", (key,)).fetchone():
                key = key_from(key)  # taken by a document that has moved away
        job = replace(job, key=key, source=source_field(location, self.store.anchor))
        self.query(
            "INSERT INTO wanted VALUES (?, ?, ?)", (bytes(location), key, None if is_done else pickle.dumps(job))
        )

    def _first_records(self) -> Iterator[dict[str, Any]]:
        for (key,) in self.query("SELECT key FROM documents").fetchall():
            yield json.loads(self.store.records_of(key).partition("\n")[0])

    def _follow_results_folder(self) -> None:
        """After the folder has been moved or copied, each document has either come along or stayed."""
        anchor = self.store.anchor
        if anchor is None or self.store.fact("folder") == str(anchor):
            return
        places = ((places_of(first, anchor), first["sha256"]) for first in self._first_records())
        is_copy = any(len(both) > 1 and holds(both[0], sha256) for both, sha256 in places)
        for first in self._first_records():
            beside, before = (both := places_of(first, anchor))[0], both[-1]
            # With both there and no sign of a copy, the file beside the results is only a namesake.
            came_along = os.path.lexists(beside) and (is_copy or not os.path.lexists(before))
            came_along &= not self.query("SELECT 1 FROM documents WHERE location = ?", (bytes(beside),)).fetchone()
            self._move(first["document"], beside if came_along else before)
        self.store.set_fact("folder", str(anchor))

    def _follow_moved_files(self) -> None:
        """A new file is a moved one if it has the name and the content of one that is gone."""
        new = "FROM wanted WHERE key NOT IN (SELECT key FROM documents)"
        if not self.query(f"SELECT 1 {new}").fetchone():
            return
        gone: dict[tuple[str, int], dict[str | None, list[str]]] = {}
        for key, location, size, sha256 in self.query(f"SELECT key, location, size, sha256 {UNWANTED}"):
            if sha256 and not os.path.lexists(location):
                gone.setdefault((_path(location).name, size), {}).setdefault(sha256, []).append(key)
        for (location,) in self.query(f"SELECT location {new}").fetchall() if gone else ():
            (packed,) = self.query("SELECT job FROM wanted WHERE location = ?", (location,)).fetchone()
            job, place = pickle.loads(packed), _path(location)
            if (alike := gone.get((place.name, job.size))) and (keys := alike.get(sha256_of(place))):
                self._move(keys.pop(0), place, str(job.document.path))
                self.query("DELETE FROM wanted WHERE location = ?", (location,))
                self._want(job)

    def _move(self, key: str, location: Path, path: str | None = None) -> None:
        records = [json.loads(line) for line in self.store.records_of(key).splitlines()]
        if Path(records[0]["path"]).is_absolute() and records[0]["source"]["absolute"] != str(location):
            path = path or str(location)
        news = {"path": path or records[0]["path"], "source": source_field(location, self.store.anchor)}
        text = "".join(f"{json.dumps(record | news)}\n" for record in records)
        self.query("UPDATE documents SET location = ?, records = ? WHERE key = ?", (bytes(location), text, key))
        self.store.note_rewrite()

    def _forget_failed_searches(self) -> None:
        """An error for an empty folder, an absent name or a glob stands for no page, so the next run drops it."""
        for key, location in self.query(f"SELECT key, location {UNWANTED} AND sha256 IS NULL").fetchall():
            is_open_folder = os.path.isdir(location) and os.access(location, os.R_OK | os.X_OK)  # noqa: PTH112
            if is_open_folder or not os.path.lexists(location):
                self.query("DELETE FROM documents WHERE key = ?", (key,))
                self.store.note_rewrite()


def _path(location: bytes) -> Path:
    return Path(os.fsdecode(location))

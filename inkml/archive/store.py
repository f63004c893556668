"""A run's output folder.

``state.sqlite`` holds every finished document's records, each written in one transaction. ``results.jsonl`` is a
copy that grows as the run goes, and is written afresh whenever it may differ.
"""

import json
import os
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from inkml.archive.jobs import Job
from inkml.archive.locations import STATE, holds, key_from, location_of, places_of, sha256_of, source_field
from inkml.archive.outputs import check_replaceable, replacing
from inkml.settings import SettingsError

FORMAT = 2
FACTS = "CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);"
TABLES = """
CREATE TABLE IF NOT EXISTS documents (
    key TEXT PRIMARY KEY, location BLOB, size INTEGER, stamps TEXT, request TEXT, sha256 TEXT, verdicts TEXT,
    records TEXT
);
CREATE INDEX IF NOT EXISTS by_location ON documents (location);
CREATE TEMPORARY TABLE wanted (location BLOB PRIMARY KEY, key TEXT UNIQUE, job BLOB);
"""


class Store:
    """``is_scratch`` is for a folder that will not outlive the run."""

    def __init__(self, folder: Path, is_scratch: bool = False) -> None:
        self.folder, self.results, self.index = folder, folder / "results.jsonl", folder / "index.html"
        self.anchor = None if is_scratch else folder.resolve()

    def __enter__(self) -> Self:
        state = self.folder / STATE
        if self.folder.exists() and not self.folder.is_dir():
            raise SettingsError(f"{self.folder}: is a file, but --out names a folder")
        with ExitStack() as stack:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(self.folder / ".inkml.lock").acquire(blocking=False))
            except Timeout:
                raise SettingsError(f"{self.folder}: another run is writing to this folder") from None
            check_replaceable(state, self.index)
            if self.results.exists() and self.results.stat().st_size and not state.exists():
                raise SettingsError(f"{self.results}: has no {STATE} beside it to resume from; choose another --out")
            self.database = stack.enter_context(closing(sqlite3.connect(state)))
            # The first table is made before the log is in use, so that even after a kill it marks the file as ours.
            self.database.executescript(f"PRAGMA locking_mode=EXCLUSIVE; {FACTS}")
            self._check_format()
            self.database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {TABLES}")
            with self.database:
                self._set("format", FORMAT)
            self._cleanup = stack.pop_all()
        return self

    def _check_format(self) -> None:
        found = self._fact("format")
        if found is None:  # nothing was ever stored
            self.database.execute("DROP TABLE IF EXISTS documents")
        elif found > FORMAT:
            raise SettingsError(f"{self.folder}: was written by a newer inkml")
        elif found < FORMAT:
            self.refresh_copy()  # that run may have been stopped in the middle of a line
            raise SettingsError(
                f"{self.folder}: holds results of inkml version {self._fact('identity')['inkml']}, which can be "
                "exported and calibrated but not resumed; choose another --out"
            )

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _fact(self, name: str, default: Any = None) -> Any:
        row = self.database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def _set(self, name: str, value: Any) -> None:
        self.database.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def claim(self, identity: dict[str, Any]) -> None:
        """Refuse to mix results of two models or two sets of settings."""
        earlier = self._fact("identity") if self.database.execute("SELECT 1 FROM documents").fetchone() else identity
        if changed := [name for name in identity | earlier if identity.get(name) != earlier.get(name)]:
            raise SettingsError(
                f"{self.folder}: holds results made with other {' and '.join(changed)}; choose another --out"
            )
        with self.database:
            self._set("identity", identity)
        self.refresh_copy()

    def plan(self, jobs: Iterable[Job]) -> int:
        """Note this run's documents, each once. Returns how many are new, changed or failed last time."""
        with self.database:
            self._follow_results_folder()
            for job in jobs:
                self._want(job)
            self._follow_moved_files()
        return self.database.execute("SELECT count(job) FROM wanted").fetchone()[0]

    def _want(self, job: Job) -> None:
        location = location_of(job.document.name)
        if self.database.execute("SELECT 1 FROM wanted WHERE location = ?", (bytes(location),)).fetchone():
            return
        query = "SELECT key, size, stamps, request, sha256, verdicts FROM documents WHERE location = ?"
        is_done = False
        if stored := self.database.execute(query, (bytes(location),)).fetchone():
            key, size, stamps, request, sha256, verdicts = stored
            is_done = (size, request) == (job.size, job.request) and "error" not in verdicts
            if is_done and stamps != job.stamps and (is_done := holds(location, sha256)):
                self.database.execute("UPDATE documents SET stamps = ? WHERE key = ?", (job.stamps, key))
        else:
            key = key_from(str(location))
            while self.database.execute("SELECT 1 FROM documents WHERE key = ?", (key,)).fetchone():
                key = key_from(key)  # taken by a document that has moved away
        job = replace(job, key=key, source=source_field(location, self.anchor))
        row = (bytes(location), key, None if is_done else pickle.dumps(job))
        self.database.execute("INSERT INTO wanted VALUES (?, ?, ?)", row)

    def _first_records(self, condition: str = "1") -> Iterator[dict[str, Any]]:
        for (key,) in self.database.execute(f"SELECT key FROM documents WHERE {condition}").fetchall():
            yield json.loads(self._records(key).partition("\n")[0])

    def _records(self, key: str) -> str:
        row = self.database.execute("SELECT records FROM documents WHERE key = ?", (key,)).fetchone()
        return row[0] if row else ""

    def _follow_results_folder(self) -> None:
        """After this folder has been moved or copied, each document has either come along or stayed."""
        if self.anchor is None or self._fact("folder") == str(self.anchor):
            return
        places = ((places_of(first, self.anchor), first["sha256"]) for first in self._first_records())
        is_copy = any(len(both) > 1 and holds(both[0], sha256) for both, sha256 in places)
        for first in self._first_records():
            beside, before = (both := places_of(first, self.anchor))[0], both[-1]
            # With both there and no sign of a copy, the file beside the results is only a namesake.
            came_along = os.path.lexists(beside) and (is_copy or not os.path.lexists(before))
            self._move(first["document"], beside if came_along else before)
        self._set("folder", str(self.anchor))

    def _follow_moved_files(self) -> None:
        """A new file is a moved one if it has the name and the content of one that is gone."""
        new = "FROM wanted WHERE key NOT IN (SELECT key FROM documents)"
        if not self.database.execute(f"SELECT 1 {new}").fetchone():
            return
        gone: dict[tuple[bytes, int], dict[str, list[str]]] = {}
        others = "SELECT key, location, size, sha256 FROM documents WHERE key NOT IN (SELECT key FROM wanted)"
        for key, location, size, sha256 in self.database.execute(others):
            if not os.path.lexists(location):
                gone.setdefault((location.rpartition(os.sep.encode())[2], size), {}).setdefault(sha256, []).append(key)
        for (location,) in self.database.execute(f"SELECT location {new}").fetchall() if gone else ():
            (packed,) = self.database.execute("SELECT job FROM wanted WHERE location = ?", (location,)).fetchone()
            job, place = pickle.loads(packed), Path(os.fsdecode(location))
            alike = gone.get((os.fsencode(place.name), job.size))
            if alike and (keys := alike.get(sha256_of(place))):  # type: ignore[arg-type]
                self._move(keys.pop(0), place, str(job.document.path))
                self.database.execute("DELETE FROM wanted WHERE location = ?", (location,))
                self._want(job)

    def _move(self, key: str, location: Path, path: str | None = None) -> None:
        records = [json.loads(line) for line in self._records(key).splitlines()]
        if Path(records[0]["path"]).is_absolute() and records[0]["source"]["absolute"] != str(location):
            path = path or str(location)
        news = {"path": path or records[0]["path"], "source": source_field(location, self.anchor)}
        text = "".join(f"{json.dumps(record | news)}\n" for record in records)
        self.database.execute(
            "UPDATE documents SET location = ?, records = ? WHERE key = ?", (bytes(location), text, key)
        )
        self._set("copy size", None)
        self._set("index is current", False)

    def pending(self) -> Iterator[Job]:
        return (pickle.loads(job) for (job,) in self.database.execute("SELECT job FROM wanted WHERE job NOT NULL"))

    def resumed(self) -> Iterator[str]:
        """The records of this run's documents that needed no scoring."""
        query = "SELECT records FROM wanted JOIN documents USING (key) WHERE job IS NULL"
        return (line for (records,) in self.database.execute(query) for line in records.splitlines())

    def verdicts(self) -> Counter[str]:
        query = "SELECT verdicts FROM wanted JOIN documents USING (key)"
        return Counter(verdict for (verdicts,) in self.database.execute(query) for verdict in verdicts.split())

    def add(self, job: Job, lines: list[str]) -> None:
        assert job.source is not None
        records, text = [json.loads(line) for line in lines], "".join(f"{line}\n" for line in lines)
        earlier, verdicts = self._records(job.key), " ".join(record["verdict"] for record in records)
        is_news, location = earlier != text, os.fsencode(str(job.source["absolute"]))
        with self.database:
            self.database.execute(
                "REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (job.key, location, job.size, job.stamps, job.request, records[0]["sha256"], verdicts, text),
            )
            if is_news:
                self._set("index is current", False)
                size = self._fact("copy size")
                self._set("copy size", None if earlier or size is None else size + len(text))
        if is_news:
            with self.results.open("ab") as stream:
                stream.write(text.encode())

    def refresh_copy(self) -> None:
        if self.results.exists() and self.results.stat().st_size == self._fact("copy size"):
            return
        with replacing(self.results, force=True) as partial, partial.open("wb") as stream:
            stream.writelines(records.encode() for (records,) in self.database.execute("SELECT records FROM documents"))
        with self.database:
            self._set("copy size", self.results.stat().st_size)

    @property
    def index_is_current(self) -> bool:
        return self._fact("index is current", False)

    def set_index_current(self, current: bool) -> None:
        with self.database:
            self._set("index is current", current)

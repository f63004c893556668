"""A run's output folder.

``state.sqlite`` holds every finished document's records, each written in one transaction. ``results.jsonl`` is a
copy that grows as the run goes, and is written afresh whenever it may differ.
"""

import json
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from inkml.archive.jobs import Job
from inkml.settings import SettingsError

FORMAT = 1
TABLES = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS documents (key TEXT PRIMARY KEY, signature TEXT, verdicts TEXT, records TEXT);
CREATE TEMPORARY TABLE wanted (key TEXT PRIMARY KEY, job BLOB);
"""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self.results = folder, folder / "results.jsonl"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(self.folder / ".lock").acquire(blocking=False))
            except Timeout:
                raise SettingsError(f"{self.folder}: another run is writing to this folder") from None
            state = self.folder / "state.sqlite"
            if self.results.exists() and self.results.stat().st_size and not state.exists():
                raise SettingsError(
                    f"{self.results}: has no state.sqlite beside it to resume from; choose another --out"
                )
            self.database = stack.enter_context(closing(sqlite3.connect(state)))
            self.database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            )
            self.database.executescript(TABLES)
            if self._fact("format", FORMAT) > FORMAT:
                raise SettingsError(f"{self.folder}: was written by a newer inkml")
            self._cleanup = stack.pop_all()
        return self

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
        if changed := [name for name in identity if identity[name] != earlier.get(name)]:
            raise SettingsError(
                f"{self.folder}: holds results made with other {' and '.join(changed)}; choose another --out"
            )
        with self.database:
            self._set("format", FORMAT)
            self._set("identity", identity)
        self.refresh_copy()

    def plan(self, jobs: Iterable[Job]) -> int:
        """Note this run's documents, each once. Returns how many are new, changed or failed last time."""
        known = "SELECT 1 FROM documents WHERE key = ? AND signature = ? AND verdicts NOT LIKE '%error%'"
        with self.database:
            for job in jobs:
                done = self.database.execute(known, (job.key, job.signature)).fetchone()
                self.database.execute(
                    "INSERT OR IGNORE INTO wanted VALUES (?, ?)", (job.key, None if done else pickle.dumps(job))
                )
        return self.database.execute("SELECT count(job) FROM wanted").fetchone()[0]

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
        text, verdicts = "".join(f"{line}\n" for line in lines), " ".join(json.loads(line)["verdict"] for line in lines)
        earlier = self.database.execute("SELECT records FROM documents WHERE key = ?", (job.key,)).fetchone()
        is_news = earlier != (text,)
        with self.database:
            self.database.execute(
                "REPLACE INTO documents VALUES (?, ?, ?, ?)", (job.key, job.signature, verdicts, text)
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
        partial = self.results.with_suffix(".partial")
        with partial.open("wb") as stream:
            stream.writelines(records.encode() for (records,) in self.database.execute("SELECT records FROM documents"))
        partial.replace(self.results)
        with self.database:
            self._set("copy size", self.results.stat().st_size)

    @property
    def index_is_current(self) -> bool:
        return self._fact("index is current", False)

    def set_index_current(self, current: bool) -> None:
        with self.database:
            self._set("index is current", current)

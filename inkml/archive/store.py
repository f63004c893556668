"""A run's output folder.

``state.sqlite`` holds every finished document's records, each written in one transaction. ``results.jsonl`` is a
copy that grows as the run goes, and is written afresh whenever it may differ.
"""

import json
import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from inkml.archive.jobs import Job
from inkml.archive.outputs import check_replaceable, replacing
from inkml.io.documents import STATE
from inkml.settings import SettingsError

FORMAT = 2
FACTS = "CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);"
TABLES = """
CREATE TABLE IF NOT EXISTS documents (
    key TEXT PRIMARY KEY, location BLOB, size INTEGER, stamps TEXT, request TEXT, sha256 TEXT, verdicts TEXT,
    cautions TEXT, records TEXT
);
CREATE INDEX IF NOT EXISTS by_location ON documents (location);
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
                self.set_fact("format", FORMAT)
            self._cleanup = stack.pop_all()
        return self

    def _check_format(self) -> None:
        found = self.fact("format")
        if found is None:  # nothing was ever stored
            self.database.execute("DROP TABLE IF EXISTS documents")
        elif found > FORMAT:
            raise SettingsError(f"{self.folder}: was written by a newer inkml")
        elif found < FORMAT:
            self.refresh_copy()  # that run may have been stopped in the middle of a line
            raise SettingsError(
                f"{self.folder}: holds results of inkml version {self.fact('identity')['inkml']}, which can be "
                "exported and calibrated but not resumed; choose another --out"
            )

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def fact(self, name: str, default: Any = None) -> Any:
        row = self.database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_fact(self, name: str, value: Any) -> None:
        self.database.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def claim(self, identity: dict[str, Any]) -> None:
        """Refuse to mix results of two models or two sets of settings."""
        earlier = self.fact("identity") if self.database.execute("SELECT 1 FROM documents").fetchone() else identity
        if changed := [name for name in identity | earlier if identity.get(name) != earlier.get(name)]:
            raise SettingsError(
                f"{self.folder}: holds results made with other {' and '.join(changed)}; choose another --out"
            )
        with self.database:
            self.set_fact("identity", identity)
        self.refresh_copy()

    def records_of(self, key: str) -> str:
        row = self.database.execute("SELECT records FROM documents WHERE key = ?", (key,)).fetchone()
        return row[0] if row else ""

    def note_rewrite(self) -> None:
        """Stored records were changed or removed."""
        self.set_fact("copy size", None)
        self.set_fact("index is current", False)

    def add(self, job: Job, lines: list[str]) -> None:
        assert job.source is not None
        records, text = [json.loads(line) for line in lines], "".join(f"{line}\n" for line in lines)
        earlier, verdicts = self.records_of(job.key), " ".join(record["verdict"] for record in records)
        cautions = json.dumps([record["caution"] for record in records if record["caution"]])
        is_news, location = earlier != text, os.fsencode(str(job.source["absolute"]))
        with self.database:
            self.database.execute(
                "REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (job.key, location, job.size, job.stamps, job.request, records[0]["sha256"], verdicts, cautions, text),
            )
            if is_news:
                self.set_fact("index is current", False)
                size = self.fact("copy size")
                self.set_fact("copy size", None if earlier or size is None else size + len(text))
        if is_news:
            with self.results.open("ab") as stream:
                stream.write(text.encode())

    def refresh_copy(self) -> None:
        if self.results.exists() and self.results.stat().st_size == self.fact("copy size"):
            return
        with replacing(self.results, force=True) as partial, partial.open("wb") as stream:
            stream.writelines(records.encode() for (records,) in self.database.execute("SELECT records FROM documents"))
        with self.database:
            self.set_fact("copy size", self.results.stat().st_size)

    @property
    def index_is_current(self) -> bool:
        return self.fact("index is current", False)

    def set_index_current(self, current: bool) -> None:
        with self.database:
            self.set_fact("index is current", current)

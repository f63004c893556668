"""What passes between a run and its workers. Nothing here needs torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkml.io.documents import Document
from inkml.records import Box, PageResult, Zone
from inkml.settings import Settings

TIMEOUT = 300.0
BYTES_PER_PAGE = 4_000_000


@dataclass(frozen=True)
class Options:
    model: str = "default"
    settings: Settings = Settings()  # noqa: RUF009  (frozen)
    device: str = "auto"
    windows: bool = False
    reports: Path | None = None  # the output folder, if reports are wanted
    timeout: float = TIMEOUT  # seconds for a file, and as many again for each 10 MB of it
    directory: Path = Path()  # what relative paths start from
    fields: tuple[Zone, ...] | None = None


@dataclass(frozen=True)
class Job:
    document: Document
    boxes: dict[int, list[Box]] | None
    size: int
    stamps: str  # changes when the files may have
    request: str  # changes when other output is wanted for the same files
    key: str = ""  # this and the source are given by the store
    source: dict[str, str | None] | None = None

    @property
    def likely_pages(self) -> int:
        """A guess that opens no file, and errs on the low side."""
        may_be_long = self.document.path.suffix.lower() in (".pdf", ".tif", ".tiff")
        return 1 + may_be_long * (self.size // BYTES_PER_PAGE)

    def record(self, result: PageResult) -> dict[str, Any]:
        return json.loads(result.to_json()) | {"document": self.key, "source": self.source}


#: A job with one JSON line for each of its pages.
Scored = tuple[Job, list[str]]

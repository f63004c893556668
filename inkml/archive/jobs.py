"""What passes between a run and its workers. Nothing here needs torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkml.io.documents import Document
from inkml.records import Box, PageResult
from inkml.settings import Settings

TIMEOUT = 300.0


@dataclass(frozen=True)
class Options:
    model: str = "default"
    settings: Settings = Settings()  # noqa: RUF009  (frozen)
    device: str = "auto"
    windows: bool = False
    reports: Path | None = None  # the output folder, if reports are wanted
    timeout: float = TIMEOUT  # seconds for a file, and as many again for each 10 MB of it
    directory: Path = Path()  # what relative paths start from


@dataclass(frozen=True)
class Job:
    document: Document
    boxes: dict[int, list[Box]] | None
    key: str
    signature: str  # changes when the document has to be scored again
    size: int


#: A job with one JSON line for each of its pages.
Scored = tuple[Job, list[str]]


def failed(job: Job, cause: str, identity: dict[str, Any]) -> Scored:
    path = str(job.document.path)
    result = PageResult(
        verdict="error", reason=f"{path}: {' '.join(cause.split())}", path=path, page=1, sha256=None, model=identity
    )
    return job, [result.to_json()]

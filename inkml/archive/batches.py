"""Cutting documents into batches of pages, and narrowing a failed batch down to the page at fault."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from inkml.archive.jobs import Job

BATCH_PAGES = 8
BATCH_VALUES = 40_000_000


@dataclass(frozen=True)
class Part:
    """Some pages of a document; or all of them, while it has not been opened."""

    job: Job
    pages: range | None = None
    count: int = 1  # of the whole document
    sha256: str | None = None
    is_suspect: bool = False  # it was in a batch that failed, and now goes alone: first its opening, then each page

    @property
    def number(self) -> int:
        return self.pages[0] if self.pages else 1

    @property
    def size(self) -> float:
        """Its share of the document's bytes."""
        return self.job.size * (len(self.pages) / self.count if self.pages else 1)

    def cut(self, pages: int) -> tuple[Part, list[Part]]:
        """The first ``pages``, and the rest if there is any."""
        if self.pages is None or len(self.pages) <= pages:
            return self, []
        return replace(self, pages=self.pages[:pages]), [replace(self, pages=self.pages[pages:])]


class Backlog:
    """What is still to be scored. Documents that were begun come first, so that few are open at a time."""

    def __init__(self, jobs: Iterable[Job], documents_per_batch: int) -> None:
        self.jobs, self.documents_per_batch = iter(jobs), documents_per_batch
        self.begun: deque[Part] = deque()
        self.suspects: deque[Part] = deque()

    def next_batch(self) -> list[Part]:
        if self.suspects:
            first, rest = self.suspects.popleft().cut(1)
            self.suspects.extendleft(rest)
            return [first]
        batch: list[Part] = []
        room = BATCH_PAGES
        while room and len(batch) < self.documents_per_batch:
            if self.begun:
                part, rest = self.begun.popleft().cut(room)
                self.begun.extendleft(rest)
            elif job := next(self.jobs, None):
                part = Part(job)
            else:
                break
            batch.append(part)
            room -= len(part.pages) if part.pages else 1
        return batch

    def put_back(self, parts: Sequence[Part]) -> None:
        for part in parts:
            (self.suspects if part.is_suspect else self.begun).append(part)

    def retry(self, batch: Sequence[Part]) -> None:
        self.put_back([replace(part, is_suspect=True) for part in batch])

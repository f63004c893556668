"""The steps from files to records, as a worker process takes them: `decode`, `judge` and `finish`."""

import json
import os
import shutil
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import compress
from multiprocessing import parent_process
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from inkml.archive.batches import BATCH_PAGES, BATCH_VALUES, Part
from inkml.archive.jobs import Options
from inkml.archive.link import LinkLost
from inkml.io.documents import Document
from inkml.io.page import Page
from inkml.records import InputError, PageResult
from inkml.settings import SettingsError

if TYPE_CHECKING:
    import torch

    from inkml.scanner.predictor import Scanner, Task

DEVICE_FAILED = 70  # a GPU process's exit status


class Finished(NamedTuple):
    line: str  # the page's record
    section: Any  # its part of the report, if one is wanted


@dataclass(frozen=True)
class Batch:
    """``contents`` has an item for each of ``pages``: first its pixels, then its result, at last a `Finished`."""

    rest: list[Part]  # not decoded yet
    pages: Sequence[Part] = ()
    contents: Sequence[Any] = ()

    def only(self, chosen: Sequence[bool]) -> Batch:
        return Batch([], list(compress(self.pages, chosen)), list(compress(self.contents, chosen)))


Step = Callable[[Options, Batch], Batch]


def start(options: Options, threads: int, scratch: Path | None) -> None:
    os.chdir(options.directory)
    os.dup2(2, 1)  # stdout is for records, whatever a reader prints
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, args=(scratch,), daemon=True).start()
    if scratch:
        tempfile.tempdir = str(scratch)  # so that a process that is killed leaves nothing behind
    import cv2
    import torch

    import inkml.scanner.predictor  # noqa: F401  (now, so that the time does not count against a page)

    cv2.setNumThreads(threads)
    torch.set_num_threads(threads)


def _follow_parent(scratch: Path | None) -> None:
    if parent := parent_process():
        parent.join()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def use_device(device: torch.device) -> None:
    """For this thread, or pinned memory would open a context on the first GPU too."""
    import torch

    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


@cache
def scanner_for(options: Options) -> Scanner:
    from inkml.ops.devices import resolve_device
    from inkml.scanner.predictor import Scanner

    use_device(device := resolve_device(options.device))
    pictures = options.reports is not None
    return Scanner(options.model, options.settings, device, options.windows, pictures, options.fields)


def inspect(options: Options) -> tuple[dict[str, Any], list[str]]:
    """The run's identity, and the accelerators to score on: each that works, unless one was named by its number."""
    from inkml.ops.devices import device_count, resolve_device

    scanner, devices = scanner_for(options), []
    kind = scanner.device.type
    if kind != "cpu":
        for name in [options.device] if ":" in options.device else [f"{kind}:{n}" for n in range(device_count(kind))]:
            with suppress(SettingsError):  # such as an old card that only drives the screen
                devices.append(str(resolve_device(name)))
    return scanner.identity, devices


def run(options: Options, parts: list[Part], judging: Step) -> Batch:
    return finish(options, judging(options, decode(options, Batch(parts))))


def decode(options: Options, batch: Batch) -> Batch:
    """As many pages as fit in one batch, across documents."""
    waiting, values = deque(batch.rest), 0
    pages: list[Part] = []
    contents: list[Page | InputError] = []
    while waiting and len(pages) < BATCH_PAGES and values <= BATCH_VALUES:
        part, page = waiting.popleft(), None
        if part.pages is None:
            part, page = _opened(part, options)
            if part.is_suspect and page is None:
                return Batch([part, *waiting], pages, contents)
        part, rest = part.cut(1)
        waiting.extendleft(rest)
        content = page or _read(part, options)
        values += content.pixels.size if isinstance(content, Page) else 0
        pages.append(part)
        contents.append(content)
    return Batch(list(waiting), pages, contents)


def _opened(part: Part, options: Options) -> tuple[Part, InputError | None]:
    document, boxes = part.job.document, part.job.boxes
    try:
        part = replace(part, sha256=document.sha256())
        count = document.page_count(options.settings)
        if not count:
            raise InputError(f"{document.path}: holds no pages")
        if boxes and not 1 <= min(boxes) <= max(boxes) <= count:
            raise InputError(f"{document.path}: the regions name a page outside 1 to {count}")
    except InputError as error:
        return part, error
    return replace(part, pages=range(1, count + 1), count=count), None


def _read(part: Part, options: Options) -> Page | InputError:
    try:
        return _kept(part.job.document, part.job.stamps).read(options.settings, part.number - 1)
    except InputError as error:
        return error


@lru_cache(maxsize=1)
def _kept(document: Document, stamps: str) -> Document:
    """The copy that an earlier batch left open, since opening a long file takes time for each of its pages."""
    return document


def judge(options: Options, batch: Batch, scanner: Scanner | None = None) -> Batch:
    from inkml.scanner.predictor import Task

    tasks = [
        Task(
            _read(part, options) if page is None else page,
            None if part.job.boxes is None else part.job.boxes.get(part.number, ()),
            str(part.job.document.path),
            part.number,
            part.sha256,
        )
        for part, page in zip(batch.pages, batch.contents, strict=True)
    ]
    return replace(batch, contents=judge_or_split(scanner or scanner_for(options), tasks) if tasks else [])


def judge_or_split(scanner: Scanner, tasks: Sequence[Task]) -> list[PageResult]:
    """A batch that fails, as when a GPU runs out of memory, is halved until only the page at fault is left."""
    try:
        return scanner.judge(tasks)
    except LinkLost:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
    exit_if_device_failed(scanner)
    if len(tasks) == 1:
        return scanner.judge([replace(tasks[0], page=InputError(f"{tasks[0].path}: scoring failed: {cause}"))])
    return judge_or_split(scanner, tasks[: len(tasks) // 2]) + judge_or_split(scanner, tasks[len(tasks) // 2 :])


def exit_if_device_failed(scanner: Scanner) -> None:
    """After a launch failure, every CUDA call fails until the process ends. The pool then starts another."""
    import torch

    try:
        torch.ones(1, device=scanner.device).item()
    except RuntimeError:
        os._exit(DEVICE_FAILED)


def finish(options: Options, batch: Batch) -> Batch:
    finished = []
    for part, result in zip(batch.pages, batch.contents, strict=True):
        record = part.job.record(result)
        section = None if options.reports is None else _draw_section(options, part, result, record)
        finished.append(Finished(json.dumps(record), section))
    return replace(batch, contents=finished)


def _draw_section(options: Options, part: Part, result: PageResult, record: dict[str, Any]) -> Any:
    from inkml.report.document import draw_section

    assert options.reports is not None
    # A result holds only three of a cube's bands.
    cube = _read(part, options) if result.spectra is not None and len(result.spectra) > 1 else None
    return draw_section(options.directory / options.reports, result, record, cube if isinstance(cube, Page) else None)


def write_report(pages: Sequence[Finished]) -> None:
    """From all of a document's pages, in order."""
    from inkml.report import document

    document.write_report([page.section for page in pages])

"""What runs inside a worker process."""

import json
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from multiprocessing import parent_process
from typing import TYPE_CHECKING, Any

from inkml.archive.jobs import Job, Options
from inkml.io.page import Page
from inkml.records import InputError, PageResult

if TYPE_CHECKING:
    from inkml.scanner.predictor import Scanner, Task

BATCH_PAGES = 8
BATCH_VALUES = 40_000_000


def start(options: Options, threads: int) -> None:
    os.chdir(options.directory)
    os.dup2(2, 1)  # stdout is for records, whatever a reader prints
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    import cv2
    import torch

    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)


def _follow_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


@cache
def _scanner(options: Options) -> "Scanner":
    from inkml.scanner.predictor import Scanner

    pictures = options.reports is not None
    return Scanner(options.model, options.settings, options.device, options.windows, pictures, options.fields)


def identity(options: Options) -> dict[str, Any]:
    return _scanner(options).identity


def score(options: Options, jobs: Sequence[Job]) -> list[list[str]]:
    """Each job's records. Pages are judged in batches that cross documents."""
    scanner, lines = _scanner(options), [[] for _ in jobs]  # type: ignore[var-annotated]
    reports = {}
    for batch in _batches(scanner, jobs):
        for (number, _), result in zip(batch, judge_or_split(scanner, [task for _, task in batch]), strict=True):
            record = jobs[number].record(result)
            lines[number].append(json.dumps(record))
            if options.reports is not None:
                from inkml.report.document import Report

                if number not in reports:
                    reports[number] = Report(options.reports, str(result.path))
                reports[number].add(result)
    for report in reports.values():
        report.write()
    return lines


def _batches(scanner: "Scanner", jobs: Sequence[Job]) -> Iterator[list[tuple[int, "Task"]]]:
    batch, values = [], 0
    for number, job in enumerate(jobs):
        for task in scanner.read(job.document, job.boxes):
            batch.append((number, task))
            values += task.page.pixels.size if isinstance(task.page, Page) else 0
            if len(batch) == BATCH_PAGES or values > BATCH_VALUES:
                yield batch
                batch, values = [], 0
    if batch:
        yield batch


def judge_or_split(scanner: "Scanner", tasks: Sequence["Task"]) -> list[PageResult]:
    """A batch that fails, as when a GPU runs out of memory, is halved until only the page at fault is left."""
    try:
        return scanner.judge(tasks)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
    if len(tasks) == 1:
        return scanner.judge([replace(tasks[0], page=InputError(f"{tasks[0].path}: scoring failed: {cause}"))])
    return judge_or_split(scanner, tasks[: len(tasks) // 2]) + judge_or_split(scanner, tasks[len(tasks) // 2 :])

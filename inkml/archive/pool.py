"""Scoring on this machine, in processes that may crash or hang without harming the run."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from itertools import count as numbers
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from pebble import CONSTS, ProcessExpired, ProcessPool

from inkml.archive import worker
from inkml.archive.batches import BATCH_PAGES, Backlog, Part
from inkml.archive.jobs import Job, Options, Scored
from inkml.archive.worker import Batch, Finished, Step
from inkml.records import PageResult
from inkml.settings import SettingsError

BYTES_PER_TIMEOUT = 10_000_000
MOST_WORKERS = 8  # for each GPU, or on a CPU, where each holds its own copy of torch; unless more are asked for


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Have glibc, in processes started from here, reuse freed tensors' memory instead of faulting in new pages."""
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))


class Processes:
    """Processes of one kind. One that crashes or hangs is replaced."""

    def __init__(self, options: Options, size: int, threads: int, scores: bool, scratch: Path | None) -> None:
        self.options, self.size, self.arguments = options, size, (options, threads, scores, scratch)
        self.pool = self._new_pool()

    def _new_pool(self) -> ProcessPool:
        context = multiprocessing.get_context("spawn")
        return ProcessPool(self.size, initializer=worker.start, initargs=self.arguments, context=context)

    def call(self, function: Callable[..., Any], *arguments: object, timeout: float | None = None) -> Future:
        if not self.pool.active:  # Pebble gives up when an idle process is killed
            self.close()
            self.pool = self._new_pool()
        return self.pool.schedule(function, (self.options, *arguments), timeout=timeout)

    def close(self) -> None:
        self.pool.stop()
        self.pool.join()


@dataclass(frozen=True)
class Flight:
    """A batch on its way."""

    parts: list[Part]
    leg: int  # of the route
    processes: Processes
    files: tuple[Path, ...]  # that it may have left in the scratch folder


class LocalPool:
    """On a CPU, each worker decodes and scores. With GPUs, the workers decode for one scoring process a GPU."""

    def __init__(
        self, options: Options, workers: int | None = None, cores: int | None = None, files: int | None = None
    ) -> None:
        keep_freed_memory()
        # Threads that spin while they wait make a page many times slower on a machine that is doing anything else.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        CONSTS.sleep_unit = 0.02  # the pool takes several of these to stop
        self.options, self.numbers = options, numbers()
        self.groups: list[Processes] = []
        self.scratch: Path | None = None  # for batches on their way to and from a GPU
        try:
            self.route = self._start(workers, cores or usable_cores(), files)
        except BaseException:
            self.close()
            raise

    def _start(self, workers: int | None, cores: int, files: int | None) -> list[tuple[list[Processes], list[Step]]]:
        """A batch's route: for each leg, the processes that may take it, and their steps."""
        size = workers or min(MOST_WORKERS, cores)
        size = size if files is None else max(1, min(size, files))
        first = self._processes(size if self.options.device.startswith(("auto", "cpu")) else 1, max(1, cores // size))
        try:
            self.identity, devices = first.call(worker.inspect).result()
        except (BrokenProcessPool, ProcessExpired) as error:
            raise SettingsError(f"a worker process ended while it loaded the model ({error})") from None
        if not devices:
            return [([first], [worker.decode, worker.judge, worker.finish])]
        self.groups.pop().close()  # and with it, its hold on the GPUs
        self.scratch = Path(mkdtemp(prefix="inkml-"))
        devices = devices if files is None else devices[: max(1, files)]
        size = workers or max(1, min(MOST_WORKERS * len(devices), cores - len(devices)))
        decoders = [self._processes(size, 1, scores=False)]
        scorers = [self._processes(1, max(1, (cores - size) // len(devices)), device) for device in devices]
        if self.options.reports is None:
            return [(decoders, [worker.decode]), (scorers, [worker.judge, worker.finish])]
        return [(decoders, [worker.decode]), (scorers, [worker.judge]), (decoders, [worker.finish])]

    def _processes(self, size: int, threads: int, device: str | None = None, scores: bool = True) -> Processes:
        options = replace(self.options, device=device or self.options.device)
        self.groups.append(Processes(options, size, threads, scores, self.scratch))
        return self.groups[-1]

    def close(self) -> None:
        for group in self.groups:
            group.close()
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def score(self, jobs: Iterable[Job], count: int) -> Iterator[Scored]:
        """In order of completion, with at most two batches in flight for each process."""
        workers, room = self.groups[0].size, 2 * sum(group.size for group in self.groups)
        backlog = Backlog(jobs, max(1, min(BATCH_PAGES, count // (4 * workers))))
        flying: dict[Future, Flight] = {}
        begun: dict[str, dict[int, Finished]] = {}
        while True:
            while len(flying) < room and (parts := backlog.next_batch()):
                self._send(flying, parts, 0, Batch(parts))
            if not flying:
                return
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                flight = flying.pop(future)
                if error := future.exception():
                    yield from self._collect(self._after_failure(flight, error, backlog), begun)
                elif flight.leg + 1 < len(self.route):
                    self._send(flying, flight.parts, flight.leg + 1, future.result())
                else:
                    backlog.put_back(future.result().rest)
                    yield from self._collect(future.result(), begun)

    def _send(self, flying: dict[Future, Flight], parts: list[Part], leg: int, batch: Batch | Path) -> None:
        choices, steps = self.route[leg]
        processes = min(choices, key=lambda each: sum(flight.processes is each for flight in flying.values()))
        target = self.scratch / str(next(self.numbers)) if self.scratch and leg + 1 < len(self.route) else None
        # The pages of a batch that is merely slow get their full time when they are tried alone.
        timeout = self.options.timeout * (1 + max(part.size for part in parts) / BYTES_PER_TIMEOUT)
        files = tuple(each for each in (batch, target) if isinstance(each, Path))
        flying[processes.call(worker.run, steps, batch, target, timeout=timeout)] = Flight(parts, leg, processes, files)

    def _after_failure(self, flight: Flight, error: BaseException, backlog: Backlog) -> Batch:
        """A batch is tried again page by page. What fails then, alone, gets an error record."""
        # Readers' errors never get here: a file could not be written, or a GPU has stopped working for good.
        if isinstance(error, OSError | SettingsError) and not isinstance(error, TimeoutError | ProcessExpired):
            raise error
        for file in flight.files:
            file.unlink(missing_ok=True)
        if not (part := flight.parts[0]).is_suspect:
            backlog.retry(flight.parts)
            return Batch([])
        path = str(part.job.document.path)
        reason = f"{path}: {' '.join(_cause(error).split())}"
        result = PageResult(
            verdict="error", reason=reason, path=path, page=part.number, sha256=part.sha256, model=self.identity
        )
        return worker.finish(self.options, Batch([], [part], [result]))

    def _collect(self, batch: Batch, begun: dict[str, dict[int, Finished]]) -> Iterator[Scored]:
        """The documents that this batch completes."""
        for part, finished in zip(batch.pages, batch.contents, strict=True):
            pages = begun.setdefault(part.job.key, {})
            pages[part.number] = finished
            if len(pages) == part.count:
                ordered: Sequence[Finished] = [pages[number] for number in sorted(begun.pop(part.job.key))]
                if self.options.reports is not None:
                    worker.write_report(ordered)
                yield part.job, [page.line for page in ordered]


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "gave no result in time; if it is only large, raise --timeout"
    if isinstance(error, ProcessExpired) and error.exitcode == worker.DEVICE_FAILED:
        return "the GPU failed on this page, even when it was tried alone in a new process"
    if isinstance(error, ProcessExpired):
        return f"crashed its reader or ran out of memory (exit code {error.exitcode})"
    return f"scoring failed: {type(error).__name__}: {error}"

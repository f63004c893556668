"""Scoring on this machine, in processes that may crash or hang without harming the run."""

import logging
import math
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from threading import Thread
from typing import Any, NamedTuple

from pebble import CONSTS, ProcessExpired, ProcessPool

from inkml.archive import worker
from inkml.archive.batches import BATCH_PAGES, Backlog, Part
from inkml.archive.gpu import Gpu, serve
from inkml.archive.jobs import Job, Options, Scored
from inkml.archive.link import LinkLost
from inkml.archive.worker import Batch, Finished
from inkml.records import PageResult
from inkml.settings import SettingsError

BYTES_PER_TIMEOUT = 10_000_000
CLOSING_SECONDS = 5
# Unless more are asked for, there are at most so many workers, or so many a GPU. Each takes some hundreds of MB.
MOST_WORKERS, MOST_FEEDERS = 8, 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Have glibc, in processes started from here, reuse freed tensors' memory instead of faulting in new pages."""
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))


class Processes:
    """Processes of one kind. One that crashes or hangs is replaced."""

    def __init__(self, options: Options, size: int, threads: int, scratch: Path | None) -> None:
        self.options, self.size, self.arguments = options, size, (options, threads, scratch)
        self.pool = self._new_pool()

    def _new_pool(self) -> ProcessPool:
        context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        context.set_forkserver_preload(["inkml.archive.preload"])
        pool = ProcessPool(self.size, initializer=worker.start, initargs=self.arguments, context=context)
        pool.schedule(os.getpid)  # which starts the processes
        return pool

    def restart(self) -> None:
        self.close()
        self.pool = self._new_pool()

    def call(self, function: Callable[..., Any], *arguments: object, timeout: float | None = None) -> Future:
        if not self.pool.active:  # Pebble gives up when an idle process is killed
            self.restart()
        return self.pool.schedule(function, (self.options, *arguments), timeout=timeout)

    def close(self) -> None:
        self.pool.stop()
        self.pool.join()


@dataclass
class Team:
    """Workers, and the process of the GPU that they feed, if there is one."""

    workers: Processes
    server: Processes | None = None
    gpu: Gpu | None = None


class Flight(NamedTuple):
    """A batch on its way."""

    parts: list[Part]
    team: Team
    gpu: Gpu | None


class LocalPool:
    """Workers decode and score. With GPUs, they leave the tensor steps to one process a GPU."""

    def __init__(
        self, options: Options, workers: int | None = None, cores: int | None = None, pages: int | None = None
    ) -> None:
        keep_freed_memory()
        # Threads that spin while they wait make a page many times slower on a machine that is doing anything else.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        CONSTS.sleep_unit = 0.02  # the pool takes several of these to stop
        self.options = options
        self.groups: list[Processes] = []
        self.scratch: Path | None = None  # for values on their way to and from a GPU
        try:
            self.teams = self._start(workers, cores or usable_cores(), pages)
        except BaseException:
            self.close()
            raise

    def _start(self, workers: int | None, cores: int, pages: int | None) -> list[Team]:
        most = math.inf if pages is None else max(1, pages)
        size = int(min(workers or min(MOST_WORKERS, cores), most))
        first = self._processes(size if self.options.device.startswith(("auto", "cpu")) else 1, max(1, cores // size))
        self.identity, devices = _started(first.call(worker.inspect))
        if not devices:
            return [Team(first)]
        self.groups.pop().close()  # and with it, its hold on the GPUs
        self.scratch = Path(mkdtemp(prefix="inkml-"))
        size = int(min(workers or min(MOST_FEEDERS * len(devices), cores), most))
        devices, threads = devices[:size], max(1, cores // size)
        teams = [
            Team(self._processes(len(range(at, size, len(devices))), threads, "cpu"), self._processes(1, threads, name))
            for at, name in enumerate(devices)
        ]
        serving = [team.server.call(serve) for team in teams if team.server]
        for team, future in zip(teams, serving, strict=True):
            team.gpu = _started(future)
        return teams

    def _processes(self, size: int, threads: int, device: str | None = None) -> Processes:
        options = replace(self.options, device=device or self.options.device)
        self.groups.append(Processes(options, size, threads, self.scratch))
        return self.groups[-1]

    def close(self) -> None:
        """It waits only so long: Ctrl-C can strike inside Pebble's queue, whose thread then never wakes.

        Workers that are left end with this process.
        """
        threads = [Thread(target=group.close, daemon=True) for group in self.groups]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + CLOSING_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def score(self, jobs: Iterable[Job], count: int) -> Iterator[Scored]:
        """In order of completion, with at most two batches in flight for each worker."""
        workers = sum(team.workers.size for team in self.teams)
        backlog = Backlog(jobs, max(1, min(BATCH_PAGES, count // (4 * workers))))
        flying: dict[Future, Flight] = {}
        begun: dict[str, dict[int, Finished]] = {}
        while True:
            while len(flying) < 2 * workers and (parts := backlog.next_batch()):
                self._send(flying, parts)
            if not flying:
                return
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                flight = flying.pop(future)
                if error := future.exception():
                    yield from self._collect(self._after_failure(flight, error, backlog), begun)
                else:
                    backlog.put_back(future.result().rest)
                    yield from self._collect(future.result(), begun)

    def _send(self, flying: dict[Future, Flight], parts: list[Part]) -> None:
        team = min(self.teams, key=lambda own: sum(each.team is own for each in flying.values()) / own.workers.size)
        # A second try is on the CPU, so that no page takes the blame for another's failure on the GPU.
        gpu = None if parts[0].is_suspect else team.gpu
        # The pages of a batch that is merely slow get their full time when they are tried alone.
        timeout = self.options.timeout * (1 + max(part.size for part in parts) / BYTES_PER_TIMEOUT)
        future = team.workers.call(worker.run, parts, gpu.judge if gpu else worker.judge, timeout=timeout)
        flying[future] = Flight(parts, team, gpu)

    def _after_failure(self, flight: Flight, error: BaseException, backlog: Backlog) -> Batch:
        """A batch is tried again page by page. What fails then, alone, gets an error record."""
        # Readers' errors never get here: a file could not be written.
        if isinstance(error, OSError | SettingsError) and not isinstance(error, TimeoutError | ProcessExpired):
            raise error
        team = flight.team
        if team.server and team.gpu and flight.gpu is team.gpu and isinstance(error, LinkLost | TimeoutError):
            logging.getLogger(__name__).warning("%s failed or hung, and gets a new process", team.gpu.device)
            team.server.restart()
            team.gpu = _started(team.server.call(serve))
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


def _started(future: Future) -> Any:
    try:
        return future.result()
    except (BrokenProcessPool, ProcessExpired) as error:
        raise SettingsError(f"a worker process ended while it loaded the model ({error})") from None


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "gave no result in time; if it is only large, raise --timeout"
    if isinstance(error, ProcessExpired):
        return f"crashed its reader or ran out of memory (exit code {error.exitcode})"
    return f"scoring failed: {type(error).__name__}: {error}"

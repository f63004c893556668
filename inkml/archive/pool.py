"""Scoring on this machine, in processes that may crash or hang without harming the run."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cached_property
from itertools import islice
from typing import Any

from pebble import CONSTS, ProcessExpired, ProcessPool

from inkml.archive import worker
from inkml.archive.jobs import Job, Options, Scored, failed

BYTES_PER_TIMEOUT = 10_000_000
MOST_WORKERS = 8  # unless asked for: each holds its own copy of torch, and of a GPU context


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Have glibc, in processes started from here, reuse freed tensors' memory instead of faulting in new pages."""
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))


class LocalPool:
    """While one worker decodes, another scores."""

    def __init__(self, options: Options, workers: int, cores: int | None = None) -> None:
        self.options, self.workers = options, workers
        keep_freed_memory()
        # Threads that spin while they wait make a page many times slower on a machine that is doing anything else.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        CONSTS.sleep_unit = 0.02  # the pool takes several of these to stop
        threads = max(1, (cores or usable_cores()) // workers)
        context = multiprocessing.get_context("spawn")
        self.pool = ProcessPool(workers, initializer=worker.start, initargs=(options, threads), context=context)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return self.pool.schedule(worker.identity, (self.options,)).result()

    def close(self) -> None:
        self.pool.stop()
        self.pool.join()

    def score(self, jobs: Iterable[Job], count: int) -> Iterator[Scored]:
        """In order of completion, with only a few jobs in flight."""
        waiting, size = iter(jobs), max(1, min(worker.BATCH_PAGES, count // (4 * self.workers)))
        suspects: deque[Job] = deque()
        running: dict[Future, list[Job]] = {}
        while True:
            while len(running) < 2 * self.workers and (
                batch := [suspects.popleft()] if suspects else list(islice(waiting, size))
            ):
                # The jobs of a batch that is merely slow get their full time when they are tried alone.
                timeout = self.options.timeout * (1 + max(job.size for job in batch) / BYTES_PER_TIMEOUT)
                running[self.pool.schedule(worker.score, (self.options, batch), timeout=timeout)] = batch
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch, error = running.pop(future), future.exception()
                if error is None:
                    yield from zip(batch, future.result(), strict=True)
                elif isinstance(error, OSError) and not isinstance(error, TimeoutError | ProcessExpired):
                    raise error  # a report could not be written; readers' errors never get here
                elif len(batch) > 1:
                    suspects.extend(batch)
                else:
                    yield failed(batch[0], _cause(error), self.identity)


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "gave no result in time; if it is only large, raise --timeout"
    if isinstance(error, ProcessExpired):
        return f"crashed its reader or ran out of memory (exit code {error.exitcode})"
    return f"scoring failed: {type(error).__name__}: {error}"

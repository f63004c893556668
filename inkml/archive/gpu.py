"""The one process that uses a GPU, and the workers' side of it.

A third of a scan's work cannot run on a GPU, and one process doing it would leave the GPU idle. So the workers take
pages along the scan path themselves, and the GPU's process runs only their `DeviceSteps`, and whole cubes.
"""

import copy
import mmap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from inkml.archive import worker
from inkml.archive.jobs import Options
from inkml.archive.link import Link, listen
from inkml.archive.worker import Batch
from inkml.io.page import Page

if TYPE_CHECKING:
    from inkml.scanner.predictor import Scanner

THREADS = 2  # one launches work while the other waits for its results


@dataclass(frozen=True)
class Gpu:
    device: str
    address: str
    batch_values: int
    canvas_pixels: int

    def judge(self, options: Options, batch: Batch) -> Batch:
        """In a worker, in place of `worker.judge`."""
        link, scanner = _linked(self, options)
        is_cube = [isinstance(page, Page) and page.is_cube for page in batch.contents]
        scans = worker.judge(options, batch.only([not each for each in is_cube]), scanner)
        if (cubes := batch.only(is_cube)).pages:
            # A mapped file may be larger than memory, so the other process maps it again.
            cubes = replace(cubes, contents=[None if _is_mapped(page.pixels) else page for page in cubes.contents])
            cubes = link.call("judge", cubes)
        results = iter(scans.contents), iter(cubes.contents)
        return replace(batch, contents=[next(results[each]) for each in is_cube])


@lru_cache(maxsize=1)
def _linked(gpu: Gpu, options: Options) -> tuple[Link, Scanner]:
    from inkml.scanner.device_steps import DeviceSteps

    link, scanner = Link.to(gpu.address), copy.copy(worker.scanner_for(options))
    steps = partial(link.call, "maps"), partial(link.call, "sums")
    scanner.steps = DeviceSteps(gpu.batch_values, gpu.canvas_pixels, *steps)
    return link, scanner


def _is_mapped(array: object) -> bool:
    return array is not None and (isinstance(array, mmap.mmap) or _is_mapped(getattr(array, "base", None)))


def serve(options: Options) -> Gpu:
    """Makes this the process of the GPU that ``options`` names."""
    scanner = worker.scanner_for(options)
    threads = ThreadPoolExecutor(THREADS, initializer=worker.use_device, initargs=(scanner.device,))
    address = listen(lambda *call, **keywords: threads.submit(_answer, options, *call, **keywords).result())
    return Gpu(options.device, address, scanner.steps.batch_values, scanner.steps.canvas_pixels)


def _answer(options: Options, step: str, *arguments: Any, **keywords: Any) -> object:
    import torch

    if step == "judge":
        return worker.judge(options, *arguments)
    scanner = worker.scanner_for(options)
    try:
        with torch.inference_mode():
            return getattr(scanner.steps, step)(*arguments, **keywords)
    except Exception:
        worker.exit_if_device_failed(scanner)
        raise

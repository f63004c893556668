"""What the archive tests run in real worker processes."""

import os
import signal
import time
from pathlib import Path

from inkml.archive.worker import start


def crash(options):
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGSEGV)


def hang(options):
    time.sleep(600)


def process_id(options):
    return os.getpid()


def start_with_failing_device(options, threads, scratch):
    """The stand-in GPU fails in the run's first batch and, as CUDA does, stays broken in that process."""
    start(options, threads, scratch)
    if options.device == "cpu":
        return
    import standin

    from inkml.archive import worker
    from inkml.scanner import device_steps

    def plug_in(_=None):
        plugged.append(standin.plugged_in())  # for one thread
        plugged[-1].__enter__()

    def broken(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")

    def maps_on_failing_device(finder, pages):
        if not Path("calls").exists():
            standin.dispatch = broken
        with Path("calls").open("a") as calls:
            print(os.getpid(), file=calls)
        return maps(finder, pages)

    plugged, maps = [], device_steps.writing_maps
    plug_in()
    worker.use_device, device_steps.writing_maps = plug_in, maps_on_failing_device

"""What the archive tests run in real worker processes. Importing this needs no torch."""

import atexit
import os
import signal
import sys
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


def start_with_failing_device(options, threads, scores, scratch):
    """The stand-in GPU fails in the run's first batch and, as CUDA does, stays broken in that process."""
    start(options, threads, scores, scratch)
    if not scores:
        sys.modules["torch"] = None  # decoding and drawing must do without
        return
    import standin

    from inkml.scanner.predictor import Scanner

    (device := standin.plugged_in()).__enter__()
    atexit.register(device.__exit__, None, None, None)
    judge = Scanner.judge

    def broken(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")

    def judge_on_failing_device(self, tasks):
        if not Path("failed").exists():
            Path("failed").touch()
            standin.dispatch = broken
        return judge(self, tasks)

    Scanner.judge = judge_on_failing_device

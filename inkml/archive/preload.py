"""What the process that forks a run's workers imports, so that they all share one import of torch."""

import atexit
import os
import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to answer

import inkml.archive.gpu  # noqa: E402
import inkml.scanner.predictor  # noqa: E402, F401

atexit.register(os._exit, 0)  # unloading torch would hold the command's output open for half a second

"""A stand-in for a scan's worker processes, each of which would take seconds to import torch."""

import pickle
from concurrent.futures import Future


class InlineProcesses:
    """Runs each call at once, in this process. What goes in and out is pickled, as between real ones."""

    def __init__(self, options, size, *_):
        self.options, self.size = options, size

    def call(self, function, *arguments, timeout=None):
        future = Future()
        try:
            future.set_result(_sent(function(self.options, *_sent(arguments))))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


def _sent(value):
    return pickle.loads(pickle.dumps(value))

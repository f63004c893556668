"""Writing files without replacing any that inkml did not write.

A file is known by its first bytes, so the answer holds after a move or a copy, and for what 0.1 wrote.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inkml.settings import SettingsError

HEAD_BYTES = 16_384
OWN_BEGINNINGS = re.compile(
    b"|".join(
        (
            rb'<!doctype html>\s*(<[^<>]*>\s*)*?(<meta name="generator" content="inkml|<title>(inkml |Ink report: ))',
            rb'\{(?=.*"path": ")(?=.*"page": \d)(?=.*"verdict": ")(?=.*"score": )',  # records
            rb'\{\s*"format": \d+,[^{]*"alert_rate": ',  # calibration.json
            rb"band,mean_a,deviation_a,mean_b,deviation_b\r?\n",
            rb"SQLite format 3\x00(?s:.*)CREATE TABLE facts \(name TEXT PRIMARY KEY, value TEXT\)",
        )
    )
)


def check_replaceable(*paths: Path) -> None:
    """Raise unless each path is free, an empty file, or an output of inkml. Call it before long work."""
    for path in paths:
        if path.exists() and not (path.is_file() and is_own(path)):
            raise SettingsError(f"{path}: exists, and inkml did not write it; move it, or choose another place")


def is_own(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    return not head or OWN_BEGINNINGS.match(head) is not None


@contextmanager
def replacing(path: Path, force: bool = False) -> Iterator[Path]:
    """A scratch path in the same folder, which becomes ``path`` once the block has written it whole."""
    if not force:
        check_replaceable(path)
    partial = path.with_name(f".inkml-{secrets.token_hex(6)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

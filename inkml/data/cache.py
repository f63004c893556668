"""Arrays kept on disk under a hash of what they were made from."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

# Raise this when decoding or features change, so that older entries are not reused.
VERSION = 4


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def cached_array(key: object, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Made once, even when the trials of a sweep ask together, and then mapped from disk."""
    folder = Path(os.environ.get("INKML_CACHE") or platformdirs.user_cache_dir("inkml"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds pictures of users' documents
    path = folder / f"{digest(VERSION, key)}.npy"
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with path.with_suffix(".partial").open("wb") as stream:
                    np.save(stream, make())
                path.with_suffix(".partial").replace(path)
    return np.load(path, mmap_mode="c")

"""Arrays kept on disk under a hash of what they were made from."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import safetensors.numpy
import torch
from filelock import FileLock
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

# Raise this when decoding, finding or features change, so that older entries are not reused.
VERSION = 9
ENTRIES_A_PROCESS = 16  # fewer are made sooner than a process starts

Arrays = dict[str, np.ndarray]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def cached_array(key: object, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Mapped from disk."""

    def write(path: Path) -> None:
        with path.open("wb") as stream:
            np.save(stream, make())

    return np.load(_make_once(_path(key, ".npy"), write), mmap_mode="c")


def cached_files(
    keys: Sequence[object], make: Callable[..., Arrays], arguments: Callable[[int], tuple], title: str
) -> list[str]:
    """One file for each key. The missing ones are made on all cores, each by ``make(*arguments(position))``."""
    paths = [_path(key, ".safetensors") for key in keys]
    if missing := [at for at, path in enumerate(paths) if not path.exists()]:
        cores = max(1, min(cpu_count(), torch.get_num_threads(), len(missing) // ENTRIES_A_PROCESS))
        calls = (delayed(_store)(paths[at], make, arguments(at)) for at in missing)
        made = Parallel(cores, return_as="generator", max_nbytes=None)(calls)
        list(tqdm(made, title, len(missing), leave=False, disable=None, delay=2))
    return [str(path) for path in paths]


def opened(file: str) -> Any:
    """A context with ``get_tensor`` and ``get_slice``. Nothing stays mapped, so a large cache takes up no memory."""
    return safetensors.safe_open(file, "np")


class Stored(NamedTuple):
    file: str
    name: str


class LazyArrays(Sequence):
    """A list whose `Stored` items are read when they are asked for."""

    def __init__(self, items: Iterable[Stored | np.ndarray | None]) -> None:
        self.items: list = list(items.items if isinstance(items, LazyArrays) else items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return LazyArrays(self.items[at])
        if not isinstance(item := self.items[at], Stored):
            return item
        with opened(item.file) as file:
            return file.get_tensor(item.name)


def _path(key: object, suffix: str) -> Path:
    name = digest(VERSION, key)
    return Path(
        os.environ.get("INKML_CACHE") or platformdirs.user_cache_dir("inkml"), name[:2], name + suffix
    ).absolute()


def _store(path: Path, make: Callable[..., Arrays], arguments: tuple) -> None:
    def write(partial: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in make(*arguments).items()}
        partial.write_bytes(safetensors.numpy.save(arrays))

    _make_once(path, write)


def _make_once(path: Path, write: Callable[[Path], None]) -> Path:
    """Even when the trials of a sweep ask together."""
    if not path.exists():
        for folder in (path.parents[1], path.parent):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds pictures of users' documents
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write(partial := path.with_suffix(".partial"))
                partial.replace(path)
    return path

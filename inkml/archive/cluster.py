"""Scoring on a Ray cluster: the same jobs, through one `LocalPool` in each actor."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from inkml.archive.jobs import Job, Options, Scored
from inkml.archive.pool import MOST_FEEDERS, MOST_WORKERS, LocalPool
from inkml.records import InputError
from inkml.settings import SettingsError

JOBS_PER_BLOCK = {0: 64, 1: 512}  # by an actor's GPUs. Its workers fall idle at the end of each block
JOBS_PER_ROUND = 200_000  # bounds the driver's memory
USERS_ERRORS = (SettingsError, InputError, OSError)  # these come back as values, without Ray's traceback


class Layout(NamedTuple):
    actors: int
    cores: int  # of each
    gpus: int  # of each


def layout_for(nodes: Sequence[Mapping[str, float]], device: str, workers: int | None) -> Layout:
    """One actor for each GPU or, with none, for each set of cores. ``nodes`` are Ray's resources of each."""
    if ":" in device:
        raise SettingsError(f"--device {device}: Ray gives each actor its GPU, so leave out the number")
    nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if not (with_gpus or (nodes and device in ("auto", "cpu"))):
        raise SettingsError(f"--device {device}: the cluster has no node with such a device")
    if with_gpus:
        share = max(1, int(min(node["CPU"] // node["GPU"] for node in with_gpus)))
        if workers and workers > share:
            raise SettingsError(f"--workers {workers}: would leave GPUs idle, since a node has {share} cores for each")
        cores = workers or min(MOST_FEEDERS, share)
        return Layout(int(sum(min(node["GPU"], node["CPU"] // cores) for node in with_gpus)), cores, 1)
    cores = workers or min(MOST_WORKERS, int(min(node["CPU"] for node in nodes)))
    if not (actors := int(sum(node["CPU"] // cores for node in nodes))):
        raise SettingsError(f"--workers {workers}: no node has that many cores")
    return Layout(actors, cores, 0)


class Actor:
    def __init__(self, options: Options, workers: int | None, cores: int) -> None:
        self.arguments = (options, workers, cores)

    @cached_property
    def pool(self) -> LocalPool:
        return LocalPool(*self.arguments)

    def __call__(self, block: dict[str, np.ndarray]) -> dict[str, list[str]]:
        jobs = [job for packed in block["item"] for job in _unpack(packed)]
        try:
            return {"item": [_pack(list(self.pool.score(jobs, len(jobs))))]}
        except USERS_ERRORS as error:
            return {"item": [_pack(error)]}


def _identity(options: Options) -> str:
    try:
        with closing(LocalPool(options, 1, 1)) as pool:
            return _pack(pool.identity)
    except USERS_ERRORS as error:
        return _pack(error)


def _pack(value: object) -> str:
    return pickle.dumps(value).hex()


def _unpack(text: str) -> Any:
    if isinstance(value := pickle.loads(bytes.fromhex(text)), Exception):
        raise value
    return value


class ClusterPool:
    """Ray reruns the blocks of an actor that dies."""

    def __init__(self, options: Options, address: str, workers: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise SettingsError("--ray needs inkml's `ray` extra") from None
        try:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise SettingsError(f"--ray {address}: {error}") from None
        self.ray, self.options, self.workers = ray, options, workers
        try:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            self.layout = layout_for(nodes, options.device, workers)
            # On a node like the actors', since this one may have no GPU to check the device against.
            ask = ray.remote(num_cpus=1, num_gpus=self.layout.gpus)(_identity)
            self.identity: dict[str, Any] = _unpack(ray.get(ask.remote(options)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.ray.shutdown()

    def score(self, jobs: Iterable[Job], count: int) -> Iterator[Scored]:
        from ray import data

        data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        actors, cores, gpus = self.layout
        size = max(1, min(JOBS_PER_BLOCK[gpus], count // (8 * actors)))
        for chosen in batched(jobs, JOBS_PER_ROUND, strict=False):
            blocks = [_pack(block) for block in batched(chosen, size, strict=False)]
            scored = data.from_items(blocks, override_num_blocks=len(blocks)).map_batches(
                Actor,
                batch_size=1,
                fn_constructor_args=(self.options, self.workers, cores),
                compute=data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
                num_cpus=cores,
                num_gpus=gpus,
            )
            for row in scored.iter_rows():
                yield from _unpack(row["item"])

"""Scoring on a Ray cluster: the same jobs, through one `LocalPool` in each actor."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from inkml.archive.jobs import Job, Options, Scored
from inkml.archive.pool import MOST_WORKERS, LocalPool
from inkml.settings import SettingsError

JOBS_PER_BLOCK = 64
JOBS_PER_ROUND = 200_000  # bounds the driver's memory


class Actor:
    def __init__(self, options: Options, cores: int) -> None:
        self.pool = LocalPool(options, cores, cores)

    def __call__(self, block: dict[str, np.ndarray]) -> dict[str, list[str]]:
        jobs = [job for packed in block["item"] for job in _unpack(packed)]
        return {"item": [_pack(list(self.pool.score(jobs, len(jobs))))]}


def _pack(value: object) -> str:
    return pickle.dumps(value).hex()


def _unpack(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))


class ClusterPool:
    """One actor for each GPU or, with none, for each set of cores. Ray reruns the blocks of an actor that dies."""

    def __init__(self, options: Options, address: str, cores: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise SettingsError("--ray needs inkml's `ray` extra") from None
        try:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise SettingsError(f"--ray {address}: {error}") from None
        self.ray, self.options = ray, options
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        self.gpus = 0 if options.device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
        if not nodes or (options.device.startswith("cuda") and not self.gpus):
            raise SettingsError(f"--ray {address}: the cluster has no node for device {options.device}")
        shares = (
            [node["CPU"] / node["GPU"] for node in nodes if node.get("GPU")] if self.gpus else [n["CPU"] for n in nodes]
        )
        self.cores = cores or max(1, min(MOST_WORKERS, int(min(shares))))
        self.actors = self.gpus or int(sum(node["CPU"] // self.cores for node in nodes))
        if not self.actors:
            raise SettingsError(f"--workers {cores}: no node has that many cores")

    @cached_property
    def identity(self) -> dict[str, Any]:
        local = LocalPool(replace(self.options, device="cpu"), 1)
        try:
            return local.identity
        finally:
            local.close()

    def close(self) -> None:
        self.ray.shutdown()

    def score(self, jobs: Iterable[Job], count: int) -> Iterator[Scored]:
        from ray import data

        data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        waiting, size = iter(jobs), max(1, min(JOBS_PER_BLOCK, count // (8 * self.actors)))
        while chosen := list(islice(waiting, JOBS_PER_ROUND)):
            blocks = [_pack(chosen[at : at + size]) for at in range(0, len(chosen), size)]
            scored = data.from_items(blocks, override_num_blocks=len(blocks)).map_batches(
                Actor,
                batch_size=1,
                fn_constructor_args=(self.options, self.cores),
                compute=data.ActorPoolStrategy(min_size=1, max_size=self.actors, initial_size=self.actors),
                num_cpus=self.cores,
                num_gpus=min(1, self.gpus),
            )
            for row in scored.iter_rows():
                yield from _unpack(row["item"])

"""Data loaders whose batches depend only on the seed and the step, so that a resumed run repeats an unbroken one."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader, Dataset, DistributedSampler

MOST_WORKERS = 8


class Draws(Dataset):
    """Item ``n`` is the whole batch of step ``n``."""

    def __init__(self, draw: Callable[[np.random.Generator], Any], seed: int, rank: int) -> None:
        self.draw, self.seed, self.rank = draw, seed, rank

    def __getitem__(self, step: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, step, self.rank]))


class Steps(DistributedSampler):
    """The next ``count`` step numbers. Lightning leaves a `DistributedSampler` alone, so each process gets them all."""

    def __init__(self, count: int, trainer: pl.Trainer | None = None) -> None:
        super().__init__(range(count), num_replicas=1, rank=0)  # type: ignore[arg-type]
        self.trainer = trainer

    def __iter__(self) -> Iterator[int]:
        first = self.trainer.global_step * self.trainer.accumulate_grad_batches if self.trainer else 0
        yield from range(first, first + len(self))


def step_loader(
    draw: Callable[[np.random.Generator], Any],
    trainer: pl.Trainer | None,
    seed: int,
    steps_per_epoch: int,
    workers: int | None = None,
) -> DataLoader:
    """Batches of ``draw(rng)``, with another stream in each DDP process. ``draw`` must pickle, and return CPU tensors.

    By default an accelerator is fed by several workers, and a CPU by none: its cores are busy with the step.
    """
    dataset = Draws(draw, seed, trainer.global_rank if trainer else 0)
    return _loader(dataset, Steps(steps_per_epoch, trainer), trainer, workers)


def step_numbers(trainer: pl.Trainer, steps_per_epoch: int) -> DataLoader:
    return _loader(range(sys.maxsize), Steps(steps_per_epoch, trainer), trainer, 0)


def whole_loader(batches: Sequence[Any], trainer: pl.Trainer | None, workers: int | None = None) -> DataLoader:
    """Ready-made batches in order, all of them in every DDP process."""
    return _loader(batches, Steps(len(batches)), trainer, workers)


def _loader(dataset: Any, sampler: Steps, trainer: pl.Trainer | None, workers: int | None) -> DataLoader:
    device = trainer.strategy.root_device.type if trainer else "cpu"
    if workers is None:
        workers = (
            min(MOST_WORKERS, suggested_max_num_workers(trainer.num_devices)) if trainer and device != "cpu" else 0
        )
    workers = min(workers, len(sampler))
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
        # Python's default would copy the data to each worker, and rerun a script that has no main guard.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device == "cuda" and workers > 0,
    )

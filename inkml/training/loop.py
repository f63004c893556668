"""What a recipe is given, and gradient training for models that users add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from joblib import Parallel, cpu_count, delayed
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from inkml.data.word_set import WordSet
from inkml.models.pair_model import Descriptions, PairModel
from inkml.training.config import TrainConfig
from inkml.training.loaders import step_numbers, whole_loader
from inkml.training.stack import PairBatch, StackModule
from inkml.training.trainer import resolve_devices, run_lightning


@dataclass(frozen=True)
class Job:
    """What a recipe's ``fit`` function is given beside its folds."""

    words: WordSet
    config: TrainConfig
    folder: Path
    decides: bool = True  # false where the models will only score pairs, and need no page decision


class PairTraining(StackModule):
    """For a model whose data is in memory. A subclass implements `loss` and ``configure_optimizers``."""

    def __init__(self, model: PairModel, job: Job, words: Descriptions, pairs: Tensor, validating: Tensor) -> None:
        """``validating`` is ``[members, P]``: which of the set's ``pairs`` each member validates on."""
        super().__init__(model, job.config.trainer.patience)
        self.words, self.steps_per_epoch = words, job.config.trainer.steps_per_epoch
        self.validation = PairBatch.of(words, pairs, torch.from_numpy(job.words.different), validating)

    def loss(self, step: int) -> Tensor:
        """``[members]``. If it depends on nothing but ``step``, a resumed run repeats an unbroken one."""
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        return step_numbers(self.trainer, self.steps_per_epoch)

    def val_dataloader(self) -> DataLoader:
        return whole_loader([self.validation], self.trainer, 0)


def train(module: PairTraining, job: Job, name: str, steps: int, clip: float | None = None) -> PairModel:
    run_lightning(module, job.config, job.folder, name, steps, clip)
    return (module.best if module.patience else module.model).cpu().eval()


def in_parallel[Result](
    work: Callable[..., Result], calls: Sequence[tuple], config: TrainConfig, title: str
) -> list[Result]:
    """For training. On a CPU, steps are too small to keep several cores busy, so cores take a call each."""
    device, processes = resolve_devices(config.device)
    return _spread(work, calls, _cores(config) if device.type == "cpu" and processes == 1 else 1, title)


def on_cores[Result](
    work: Callable[..., Result], calls: Sequence[tuple], config: TrainConfig, title: str
) -> list[Result]:
    """For pages, even beside a GPU: one process with a GPU scans only as fast as about four cores."""
    return _spread(work, calls, _cores(config), title)


def _cores(config: TrainConfig) -> int:
    return config.trainer.parallel_folds or min(cpu_count(), torch.get_num_threads())


def _spread[Result](work: Callable[..., Result], calls: Sequence[tuple], cores: int, title: str) -> list[Result]:
    workers = min(cores, len(calls))
    results = Parallel(max(1, workers), return_as="generator", mmap_mode="c")(delayed(work)(*call) for call in calls)
    return list(tqdm(results, title, len(calls), disable=None))

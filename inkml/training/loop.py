"""The Lightning loop that every pair model shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
from joblib import Parallel, cpu_count, delayed
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from inkml.data.word_set import WordSet
from inkml.models.pair_model import Descriptions, PairModel
from inkml.settings import SettingsError
from inkml.training.config import TrainConfig
from inkml.training.loaders import whole_loader
from inkml.training.trainer import resolve_devices, run_lightning

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """What a recipe's ``fit`` function is given beside its folds."""

    words: WordSet
    config: TrainConfig
    folder: Path


class PairTraining(pl.LightningModule):
    """Trains a stack of members. A step's data depends only on its number, so a resumed run repeats an unbroken one.

    With a patience, each member stops on its own validation pairs and ends with its best weights. Members may
    belong to different folds, and one fold's validation pairs are another's test pairs.
    """

    best_loss: Tensor
    stale: Tensor

    def __init__(self, model: PairModel, job: Job, words: Descriptions, pairs: Tensor, validating: Tensor) -> None:
        """``validating`` is ``[members, P]``: which of the set's ``pairs`` each member validates on."""
        super().__init__()
        self.model, self.words, self.patience = model, words, job.config.trainer.patience
        self.steps_per_epoch, used = job.config.trainer.steps_per_epoch, validating.any(0)
        if self.patience and not validating.any(1).all():
            raise SettingsError("trainer.patience needs validation pairs in every fold; set split.validation")
        self.validation = (pairs[used], torch.from_numpy(job.words.different)[used].float(), validating[:, used])
        self.best = model.select(range(model.members)).requires_grad_(False)
        self.register_buffer("best_loss", torch.full((model.members,), torch.inf))
        self.register_buffer("stale", torch.zeros(model.members))

    def loss(self, step: int) -> Tensor:
        """``[members]``."""
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        return whole_loader(range(self.steps_per_epoch), self.trainer, 0)

    def training_step(self, batch: Any) -> Tensor:
        losses = self.loss(self.global_step)
        if self.global_step % 10 == 0:
            if not losses.isfinite().all():
                raise FloatingPointError(f"training diverged at step {self.global_step}; lower model.learning_rate")
            self._record("train/loss", losses)
        return losses.sum()

    def on_train_epoch_end(self) -> None:
        pairs, different, chosen = (each.to(self.device) for each in self.validation)
        if not len(pairs):
            return
        logits = self.model.member_logits(self.words, pairs)
        share = chosen / chosen.sum(1, keepdim=True).clamp(min=1)
        losses = (torch.nn.functional.softplus(logits * (1 - 2 * different)) * share).sum(1)
        self._record("validation/loss", losses)
        self._record("validation/accuracy", (((logits > 0) == different) * share).sum(1))
        if self.patience:
            improved = (losses < self.best_loss) & (self.stale < self.patience)
            for kept, current in zip(self.best.parameters(), self.model.parameters(), strict=True):
                kept[improved] = current.detach()[improved]
            self.best_loss, self.stale = losses.where(improved, self.best_loss), (self.stale + 1) * ~improved
            self.trainer.should_stop = bool((self.stale >= self.patience).all())

    def _record(self, name: str, values: Tensor) -> None:
        if self.logger:
            self.logger.log_metrics({name: values.detach().mean().item()}, self.global_step)


def train(module: PairTraining, job: Job, name: str, steps: int, clip: float | None = None) -> PairModel:
    run_lightning(module, job.config, job.folder, name, steps, clip)
    return (module.best if module.patience else module.model).cpu().eval()


def in_parallel(work: Callable[..., Result], calls: Sequence[tuple], config: TrainConfig, title: str) -> list[Result]:
    """On a CPU, steps are too small to keep several cores busy, so cores take a call each."""
    device, processes = resolve_devices(config.device)
    cores = config.trainer.parallel_folds or min(cpu_count(), torch.get_num_threads())
    workers = min(cores, len(calls)) if device.type == "cpu" and processes == 1 else 1
    results = Parallel(max(1, workers), return_as="generator", mmap_mode="c")(delayed(work)(*call) for call in calls)
    return list(tqdm(results, title, len(calls), disable=None))

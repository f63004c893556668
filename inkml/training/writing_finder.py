"""Training the handwriting finder, in ``inkml train`` or in any Lightning Trainer."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from inkml import __version__
from inkml.data.finder_labels import FinderPage
from inkml.data.finder_mistakes import mistakes_of
from inkml.data.finder_sources import hold_out, read_pages
from inkml.data.finder_tiles import Generated, Tiles
from inkml.data.labelled_pages import LabelledPage, labelled_pages
from inkml.data.word_files import table_rows
from inkml.io.documents import PathLike
from inkml.models.writing_finder import WritingFinder, doubled, read_finder, save_finder
from inkml.ops.devices import has_bfloat16, resolve_device
from inkml.settings import SettingsError
from inkml.training.config import TrainConfig, Trainer
from inkml.training.finder_recipe import FinderRecipe
from inkml.training.loaders import step_loader, whole_loader
from inkml.training.schedule import one_cycle
from inkml.training.trainer import run_lightning

STAMP_WEIGHT = 0.5
PRINT_WEIGHT = 2.0  # print that is taken for handwriting becomes a second ink, and so a false alarm
VALIDATION_BATCHES = 8
GRADIENT_CLIP = 2.0
_RECIPE = FinderRecipe()


def _loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    weights = weights * ((labels - 0.5).abs() > 0.4)
    total = functional.binary_cross_entropy_with_logits(logits.float(), labels.round(), weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


class FinderDataModule(pl.LightningDataModule):
    """Tiles of real and generated pages. A step's batch depends only on the seed and the step's number.

    ``words`` is a CSV of word boxes, and ``other`` one of the remaining handwriting on its pages. ``handwriting`` and
    ``printed`` are folders of unlabelled pages that hold only the one or the other. Where the finder ``init`` goes
    wrong on them, more tiles are drawn.
    """

    def __init__(
        self,
        words: PathLike | Sequence[LabelledPage] = (),
        other: PathLike | None = None,
        handwriting: PathLike | Sequence[PathLike] = (),
        printed: PathLike | Sequence[PathLike] = (),
        validation: float = _RECIPE.validation,
        forms: int = _RECIPE.forms,
        tiles_per_step: int = _RECIPE.tiles_per_step,
        steps_per_epoch: int = Trainer().steps_per_epoch,
        seed: int = 0,
        workers: int | None = None,
        init: PathLike | None = None,
    ) -> None:
        super().__init__()
        if isinstance(words, str | os.PathLike):
            words = labelled_pages(table_rows(Path(words)), Path(other) if other else None)
        self.labelled: Sequence[LabelledPage] = words
        self.handwriting, self.printed = _listed(handwriting), _listed(printed)
        if not (self.labelled or self.handwriting or self.printed):
            raise SettingsError("the finder needs pages: word boxes, or a folder of handwritten or of printed pages")
        self.validation, self.tiles_per_step, self.steps_per_epoch = validation, tiles_per_step, steps_per_epoch
        self.forms, self.seed, self.workers, self.init = forms, seed, workers, init
        self.tiles: Tiles | None = None
        self.held_out: list[FinderPage] = []
        self.validation_batches: list[tuple[Tensor, Tensor]] = []

    def setup(self, stage: str = "fit") -> None:
        if self.tiles is not None:
            return
        pages, generated = read_pages(self.labelled, self.handwriting, self.printed), Generated(self.forms)
        training, self.held_out = hold_out(pages, self.validation, self.seed)
        self.tiles = Tiles(training, generated, mistakes_of(read_finder(self.init), training) if self.init else ())
        if self.held_out:
            tiles, rng = Tiles(self.held_out, generated), np.random.default_rng(self.seed)
            self.validation_batches = [tiles.draw(self.tiles_per_step, rng) for _ in range(VALIDATION_BATCHES)]

    def train_dataloader(self) -> DataLoader:
        self.setup()
        assert self.tiles is not None
        draw = partial(self.tiles.draw, self.tiles_per_step)
        return step_loader(draw, self.trainer, self.seed, self.steps_per_epoch, self.workers)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        self.setup()
        return whole_loader(self.validation_batches, self.trainer, 0) if self.held_out else []


def _listed(folders: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [folders] if isinstance(folders, str | os.PathLike) else folders


class FinderModule(pl.LightningModule):
    """Logs ``train/loss`` and ``validation/loss``. The learning rate makes one cycle over the Trainer's steps."""

    def __init__(
        self,
        init: PathLike | None = None,
        learning_rate: float = _RECIPE.learning_rate,
        weight_decay: float = _RECIPE.weight_decay,
        seed: int = 0,
    ) -> None:
        super().__init__()
        # A checkpoint holds its own weights, and must load after the file that it started from is gone.
        self.save_hyperparameters(ignore="init", logger=False)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            finder = read_finder(init) if init else WritingFinder()
        self.finder = finder.train().to(memory_format=torch.channels_last)

    def forward(self, absorption: Tensor) -> tuple[Tensor, Tensor]:
        return self.finder(absorption)

    def _step(self, batch: Sequence[Tensor], name: str, **logging: Any) -> Tensor:
        tiles, labels = batch
        # Only marks are ever asked about, so bare paper counts for little.
        marks = ((torch.maximum(tiles.mean(1), 0.7 * tiles.amax(1)) - 0.08) * 5).clamp(0.01, 1)
        writing, stamps = self(tiles)
        loss = _loss(writing, labels[:, 0], marks * (PRINT_WEIGHT - (PRINT_WEIGHT - 1) * labels[:, 0]))
        loss += STAMP_WEIGHT * _loss(doubled(stamps), labels[:, 1], marks)
        self.log(name, loss, prog_bar=True, batch_size=len(tiles), **logging)
        return loss

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._step(batch, "train/loss")

    def validation_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._step(batch, "validation/loss", sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        rate, decay = self.hparams["learning_rate"], self.hparams["weight_decay"]
        return one_cycle(self.finder, rate, decay, lambda: self.trainer.estimated_stepping_batches)

    def save(self, path: PathLike, **provenance: object) -> None:
        """Write the weights file that the ``finder`` setting takes."""
        if not all(each.isfinite().all() for each in self.finder.state_dict().values()):
            raise FloatingPointError("the finder's training diverged; lower its learning rate")
        save_finder(self.finder, Path(path), {"inkml": __version__, **self.hparams, **provenance})


def resolved(recipe: FinderRecipe, device: torch.device) -> FinderRecipe:
    if recipe.precision != "auto":
        return recipe
    return recipe.model_copy(update={"precision": "bf16-mixed" if has_bfloat16(device) else "32-true"})


def finder_data(pages: Sequence[LabelledPage], config: TrainConfig) -> FinderDataModule:
    own = config.finder.model_dump(include={"handwriting", "printed", "validation", "forms", "tiles_per_step", "init"})
    trainer = config.trainer
    return FinderDataModule(
        pages, **own, steps_per_epoch=trainer.steps_per_epoch, seed=config.seed, workers=trainer.workers
    )


def fit_finder(
    pages: Sequence[LabelledPage] | FinderDataModule, config: TrainConfig, folder: Path, name: str = "finder"
) -> Path:
    """Train on ``pages`` and the recipe's folders unless ``folder`` has the result, and return the weights file."""
    path = folder / f"{name}.safetensors"
    if not path.exists():
        recipe = resolved(config.finder, resolve_device(config.device.kind))
        module = FinderModule(recipe.init, recipe.learning_rate, recipe.weight_decay, config.seed)
        data = pages if isinstance(pages, FinderDataModule) else finder_data(pages, config)
        data.setup()  # once, before any process is spawned
        trainer = config.trainer.model_copy(update={"precision": recipe.precision})
        config = config.model_copy(update={"trainer": trainer})
        run_lightning(module, config, folder, name, recipe.steps, GRADIENT_CLIP, data)
        # Weights are passed around, so they name no folder of this machine.
        names = {key: [Path(each).name for each in getattr(recipe, key)] for key in ("handwriting", "printed")}
        init = recipe.init and Path(recipe.init).name
        module.save(path, **recipe.model_dump() | names | {"init": init, "labelled_pages": len(data.labelled)})
    return path

"""Training the handwriting finder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.nn import functional

from inkml import __version__
from inkml.data.finder_tiles import Tiles
from inkml.data.labelled_pages import LabelledPage
from inkml.models.writing_finder import WritingFinder, doubled, save_finder
from inkml.ops.devices import has_bfloat16, resolve_device
from inkml.training.config import TrainConfig, Trainer
from inkml.training.finder_recipe import FinderRecipe
from inkml.training.loaders import step_loader
from inkml.training.schedule import one_cycle
from inkml.training.trainer import run_lightning

STAMP_WEIGHT = 0.5


def _loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    weights = weights * ((labels - 0.5).abs() > 0.4)
    total = functional.binary_cross_entropy_with_logits(logits.float(), labels.round(), weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


class FinderTraining(pl.LightningModule):
    def __init__(self, tiles: Tiles, recipe: FinderRecipe, seed: int, settings: Trainer) -> None:
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.finder = WritingFinder().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.tiles, self.recipe, self.seed, self.settings = tiles, recipe, seed, settings

    def train_dataloader(self) -> Any:
        draw = partial(self.tiles.draw, self.recipe.tiles_per_step)
        return step_loader(draw, self.trainer, self.seed, self.settings.steps_per_epoch, self.settings.workers)

    def training_step(self, batch: Any) -> Tensor:
        tiles, labels = batch
        # Only marks are ever asked about, so bare paper counts for little.
        marks = ((tiles.mean(1) - 0.08) * 4).clamp(0.01, 1)
        writing, stamps = self.finder(tiles)
        loss = _loss(writing, labels[:, 0], marks) + STAMP_WEIGHT * _loss(doubled(stamps), labels[:, 1], marks)
        if self.logger and self.global_step % 10 == 0:
            self.logger.log_metrics({"train/loss": loss.item()}, self.global_step)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return one_cycle(self.finder, self.recipe.learning_rate, self.recipe.weight_decay, self.recipe.steps)


def resolved(recipe: FinderRecipe, device: torch.device) -> FinderRecipe:
    if recipe.precision != "auto":
        return recipe
    return recipe.model_copy(update={"precision": "bf16-mixed" if has_bfloat16(device) else "32-true"})


def fit_finder(pages: Sequence[LabelledPage], config: TrainConfig, folder: Path, name: str = "finder") -> Path:
    """Train on ``pages`` unless ``folder`` has the result already, and return the weights file."""
    path = folder / f"{name}.safetensors"
    if not path.exists():
        recipe = resolved(config.finder, resolve_device(config.device.kind))
        module = FinderTraining(Tiles(pages), recipe, config.seed, config.trainer)
        trainer = config.trainer.model_copy(update={"precision": recipe.precision})
        run_lightning(module, config.model_copy(update={"trainer": trainer}), folder, name, recipe.steps, clip=2.0)
        provenance = {"inkml": __version__, "seed": config.seed, "pages": len(pages), **recipe.model_dump()}
        save_finder(module.finder, path, provenance)
    return path

"""Training the default model."""

import math
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from inkml import __version__
from inkml.data.splits import Fold
from inkml.features.pixel_features import with_hues
from inkml.io.documents import PathLike
from inkml.models.ink_encoder import InkEncoder
from inkml.models.pair_model import PairModel, initialise
from inkml.models.weights import load_model, save_model, shipped_decision
from inkml.settings import SettingsError, validated
from inkml.training.calibration import LABEL_NOISE, PAGES_IN_ONE_PEN, WORDS_IN_OTHER_PENS, calibrate_encoder
from inkml.training.config import EncoderRecipe, Fitting, Sampling
from inkml.training.decision import fit_decision
from inkml.training.encoder_batches import MADE_UP, REAL, Batch, Batches, Labels
from inkml.training.ink_data import InkDataModule
from inkml.training.loop import Job, in_parallel
from inkml.training.schedule import one_cycle
from inkml.training.stack import StackModule
from inkml.training.trainer import run_lightning

CLIP = 2.0


class InkModule(StackModule):
    """The ink encoder, for any Trainer and an `InkDataModule`. ``fitting`` takes the keys of `Fitting`.

    The learning rate rises and falls once over the Trainer's ``max_steps`` or ``max_epochs``.
    """

    model: InkEncoder
    is_trained: Tensor
    has_init: Tensor

    def __init__(self, seed: int = 0, patience: int | None = None, **fitting: Any) -> None:
        if fitting.get("init") is not None:
            fitting["init"] = str(fitting["init"])
        self.recipe, self.seed = validated(Fitting, fitting), seed
        super().__init__(_first_model(self.recipe, seed), patience)
        self.first_decision = self.model.decision
        self.save_hyperparameters({**self.recipe.model_dump(), **self.model.sizes, "seed": seed, "patience": patience})
        # Buffers, so that they come back from checkpoints and from DDP's processes.
        self.register_buffer("is_trained", torch.tensor(False))
        self.register_buffer("has_init", torch.tensor(bool(self.recipe.init)))

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Embeddings ``[members, words, E]`` of a batch's ``features`` and ``pixels``."""
        return self.model.embed_each(features, pixels)

    def loss(self, batch: Batch) -> Tensor:
        embedded = self(batch.features, batch.pixels).unflatten(1, (-1, REAL + MADE_UP))
        real = embedded[:, :, :REAL]
        logits = self._all_against(embedded, real)
        same, different = _mean_losses(logits[:, :, :REAL], batch.within, batch.unlabelled[:, None, None])
        made_up = _mean_loss(logits[:, :, REAL:], batch.within.same[:, :, :MADE_UP], LABEL_NOISE)
        weight = self.recipe.made_up_weight
        total = same + (different + weight * made_up) / (1 + weight)
        if batch.across is not None:
            across = self._all_against(real.flatten(1, 2), real.flatten(1, 2))
            same, different = _mean_losses(across, batch.across, batch.unlabelled[:, None].expand(-1, REAL).flatten())
            total = total + self.recipe.cross_document_weight * (same + different)
        return total

    def _all_against(self, rows: Tensor, columns: Tensor) -> Tensor:
        a, b = torch.broadcast_tensors(rows[..., :, None, :], columns[..., None, :, :])
        return self.model.compare(a.flatten(1, -2), b.flatten(1, -2)).view(a.shape[:-1])

    def on_train_start(self) -> None:
        if not (self.is_trained or self.has_init):
            _whiten(self.model, self.trainer.train_dataloader.dataset.draw)  # type: ignore[union-attr]
        self.is_trained.fill_(True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        def steps() -> float:
            planned = self.trainer.estimated_stepping_batches
            return planned if 0 < planned < math.inf else EncoderRecipe().steps

        return one_cycle(self.model, self.recipe.learning_rate, self.recipe.weight_decay, steps)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self.clip_gradients(
            optimizer, CLIP if gradient_clip_val is None else gradient_clip_val, gradient_clip_algorithm
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]["init"] = None  # so that it loads without that file

    def calibrated(self, data: InkDataModule, decides: bool = True) -> PairModel:
        """The model as a scan needs it. ``data`` must be what it was trained on, with the same seed.

        It ``decides`` by a decision of its own, if the data has enough whole pages.
        """
        if not (self.is_trained or self.has_init):
            raise SettingsError("this InkModule has random weights: fit it, or give it an init")
        model, words, rows = self.fitted(), data.words, data.fold.train
        left_out = data.left_out(model.members) if self.is_trained else None
        model.calibration = calibrate_encoder(model, words, rows, left_out, adapting=bool(self.has_init))
        start = (self.first_decision or shipped_decision()) if self.has_init else None
        model.decision = self.first_decision
        fitted = fit_decision(model, words, rows, left_out, start) if decides else None
        model.decision = fitted or model.decision
        recipe = {**self.recipe.model_dump(exclude={"init"}), **model.sizes, **data.sampling.model_dump()}
        model.provenance = {"inkml": __version__, "seed": self.seed, "model": recipe, "data": words.hashes}
        model.provenance["decision"] = "fitted" if fitted else "kept"
        return model

    def save_weights(self, path: PathLike, data: InkDataModule, decides: bool = True) -> None:
        """Write the `calibrated` model for ``inkml scan --model``. Under DDP, only the first process does."""
        if self.global_rank == 0:
            save_model(self.calibrated(data, decides), Path(path))


def _mean_losses(logits: Tensor, labels: Labels, unlabelled: Tensor) -> tuple[Tensor, Tensor]:
    """Over the same-pen pairs, and over the different-pen pairs."""
    return (
        _mean_loss(-logits, labels.same, LABEL_NOISE + (WORDS_IN_OTHER_PENS - LABEL_NOISE) * unlabelled),
        _mean_loss(logits, labels.different, LABEL_NOISE + (PAGES_IN_ONE_PEN - LABEL_NOISE) * unlabelled),
    )


def _mean_loss(logits: Tensor, weights: Tensor, label_noise: Tensor | float) -> Tensor:
    """Each member's cross-entropy over pairs whose logits ought to be positive. None costs more than -log noise."""
    losses = -(label_noise + (1 - label_noise) * logits.float().sigmoid()).log()
    return (losses * weights).flatten(1).sum(1) / (weights > 0).flatten(1).sum(1).clamp(min=1)


def _first_model(recipe: Fitting, seed: int) -> InkEncoder:
    if recipe.init:
        if not isinstance(loaded := load_model(recipe.init), InkEncoder):
            raise SettingsError(f"model.init must name an ink encoder, but {recipe.init} is a {loaded.architecture}")
        return loaded.train()
    initialise(model := InkEncoder(recipe.members, recipe.hidden, recipe.embedding), seed)
    return model


def _whiten(model: InkEncoder, batches: Batches) -> None:
    for member in range(model.members):
        pixels = with_hues(batches.pixels_of(member).double())
        spread = pixels.std(0).clamp(min=1e-4)
        variances, axes = torch.linalg.eigh((pixels / spread).T.cov())
        model.mean[member].copy_(pixels.mean(0).float())
        model.whitening[member].copy_((axes / (variances + 0.01).sqrt() / spread[:, None]).float())


def _data(job: Job, fold: Fold, recipe: EncoderRecipe) -> InkDataModule:
    return InkDataModule(
        job.words,
        fold=fold,
        seed=job.config.seed,
        steps_per_epoch=job.config.trainer.steps_per_epoch,
        num_workers=job.config.trainer.workers,
        **recipe.model_dump(include=set(Sampling.model_fields)),
    )


def _fit_fold(job: Job, fold: Fold, recipe: EncoderRecipe) -> PairModel:
    name, config = f"{fold.name}.{fold.inner}".replace("/", "_").replace("=", "_"), job.config
    finished = job.folder / "folds" / f"{name}.safetensors"
    if not finished.exists():
        module = InkModule(config.seed, config.trainer.patience, **recipe.model_dump(include=set(Fitting.model_fields)))
        data = _data(job, fold, recipe)
        if recipe.steps:
            run_lightning(module, config, job.folder, name, recipe.steps, data=data)
        module.save_weights(finished, data, job.decides)
    return load_model(finished)


def fit(job: Job, folds: list[Fold]) -> list[PairModel]:
    recipe = job.config.model
    assert isinstance(recipe, EncoderRecipe)
    if recipe.steps:
        _data(job, folds[0], recipe).batches(1)  # fills the cache on all cores, before each fold is left with one
    elif not recipe.init:
        raise SettingsError("model.steps=0 only recalibrates, so it needs model.init")
    return in_parallel(_fit_fold, [(job, fold, recipe) for fold in folds], job.config, "folds")

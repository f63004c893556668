"""The Lightning Trainer that ``inkml train`` builds from its config."""

import logging
import multiprocessing
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from pytorch_lightning.callbacks import ModelCheckpoint, ModelSummary, ProgressBar
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy

from inkml.ops.devices import device_count, resolve_device
from inkml.settings import SettingsError
from inkml.training.config import Device, TrainConfig
from inkml.training.targets import make_callbacks, make_logger

LOG_EVERY = 10
# Lightning's remarks on what is done here on purpose. Every other warning is shown.
EXPECTED_WARNINGS = (
    r"Checkpoint directory .* exists and is not empty",  # resuming
    r"The '\w+' does not have many workers",  # trainer.workers decides
    r"GPU available but not used",  # device decides
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # from torch to Lightning
)


class ResumePoint(ModelCheckpoint):
    """``last.ckpt``. As a class of its own it cannot clash with a `ModelCheckpoint` among the user's callbacks."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)


class AnyAccelerator(CPUAccelerator):
    """For a device that torch knows and Lightning does not."""

    def setup_device(self, device: torch.device) -> None:
        pass


def resolve_devices(config: Device) -> tuple[torch.device, int]:
    """The first device, and how many processes train."""
    device = resolve_device(config.kind)
    present = device_count(device.type) - (device.index or 0)
    count = present if config.count == "all" else config.count
    if device.type != "cpu" and count > present:
        raise SettingsError(f"device.count={count}, but this machine has {present} of kind {device.type}")
    return device, count


def run_lightning(
    module: pl.LightningModule,
    config: TrainConfig,
    folder: Path,
    name: str,
    steps: int,
    clip: float | None = None,
    data: pl.LightningDataModule | None = None,
) -> None:
    """Fit ``module`` under ``folder``, from its last checkpoint there if it has one.

    Without ``data``, the module supplies its own loaders.
    """
    checkpoints, callbacks = folder / "checkpoints" / name, make_callbacks(config, folder, name)
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # Inside a joblib worker. The processes that torch starts would inherit a method that they do not know.
        multiprocessing.set_start_method("spawn", force=True)
    with _quiet():
        trainer = pl.Trainer(
            **_hardware(config),
            max_steps=steps,
            gradient_clip_val=clip,
            logger=make_logger(config, folder, name) or False,
            log_every_n_steps=min(LOG_EVERY, steps, config.trainer.steps_per_epoch),
            callbacks=[ResumePoint(checkpoints), *callbacks],
            default_root_dir=folder,
            num_sanity_val_steps=0,
            enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
            enable_model_summary=any(isinstance(each, ModelSummary) for each in callbacks),
        )
        last = checkpoints / "last.ckpt"
        trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)


def _hardware(config: TrainConfig) -> dict[str, Any]:
    (device, count), precision = resolve_devices(config.device), config.trainer.precision
    plugins: list[Any] = [LightningEnvironment()]  # a Slurm job is one task that spawns its own
    if device.type not in AcceleratorRegistry:
        if count > 1:
            raise SettingsError(f"device.count={count}, but Lightning has no DDP for {device.type}")
        if precision != "32-true":
            plugins.append(MixedPrecision(precision, device.type))
        return {"strategy": SingleDeviceStrategy(device, AnyAccelerator()), "plugins": plugins}
    first = device.index or 0
    return {
        "accelerator": device.type,
        "devices": list(range(first, first + count)) if device.type == "cuda" else count,
        "strategy": "ddp_spawn" if count > 1 else "auto",
        "precision": precision,
        "plugins": plugins,
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Without Lightning's banner, which an evaluation would print for each fold."""
    logs = {log: log.level for log in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))}
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for log in logs:
            log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for log, level in logs.items():
                log.setLevel(level)

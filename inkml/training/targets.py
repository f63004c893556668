"""Loggers and callbacks, built from the ``_target_`` in their config."""

import inspect
from pathlib import Path
from typing import Any, cast

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from inkml.data.sources import import_function
from inkml.settings import SettingsError
from inkml.training.config import TrainConfig


def make_logger(config: TrainConfig, folder: Path, name: str) -> Logger | None:
    """Unless its config says otherwise, a ``CSVLogger`` writes to ``folder/csv/name``, and so on."""
    if not config.logger.get("_target_"):
        return None
    kind = _target("logger", config.logger)
    offered: dict[str, Any] = {"save_dir": str(folder / kind.__name__.lower().removesuffix("logger")), "name": name}
    if kind is TensorBoardLogger and "name" not in config.logger:
        offered |= {"version": "", "default_hp_metric": False}  # a resumed run continues its curves
    return _build("logger", config.logger, Logger, offered)


def make_tensorboard(config: TrainConfig, folder: Path, name: str) -> TensorBoardLogger | None:
    """The logger, if it is one that takes figures and embeddings."""
    is_one = config.logger.get("_target_") and _target("logger", config.logger) is TensorBoardLogger
    return cast(TensorBoardLogger, make_logger(config, folder, name)) if is_one else None


def check_targets(config: TrainConfig) -> None:
    """Before the data is read. A logger is only imported, since making one may start a run on its server."""
    if config.logger.get("_target_"):
        _target("logger", config.logger)
    make_callbacks(config, Path(), "")


def make_callbacks(config: TrainConfig, folder: Path, name: str) -> list[Callback]:
    offered = {"dirpath": str(folder / "checkpoints" / name)}
    return [_build(f"callbacks.{key}", own, Callback, offered) for key, own in config.callbacks.items() if own]


def _target(setting: str, config: dict[str, Any]) -> Any:
    return import_function(f"{setting}._target_", str(config.get("_target_", "")))


def _build(setting: str, config: dict[str, Any], expected: type, offered: dict[str, Any]) -> Any:
    """``offered`` holds defaults for those arguments that the target has."""
    target = _target(setting, config)
    arguments = {
        key: _build(f"{setting}.{key}", value, object, {}) if isinstance(value, dict) and "_target_" in value else value
        for key, value in config.items()
        if key != "_target_"
    }
    try:
        accepted = inspect.signature(target).parameters
        built = target(**{key: value for key, value in offered.items() if key in accepted} | arguments)
    except Exception as error:  # other people's constructors raise every type there is
        raise SettingsError(f"{setting}: cannot build {config['_target_']}: {' '.join(str(error).split())}") from error
    if not isinstance(built, expected):
        raise SettingsError(f"{setting}: {config['_target_']} is not a pytorch_lightning {expected.__name__}")
    return built

"""``inkml train`` and ``inkml evaluate``."""

import logging
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, get_args
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from inkml.archive.pool import keep_freed_memory
from inkml.cli import sweeper
from inkml.cli.overrides import with_quoted_paths
from inkml.data.sources import DataSource
from inkml.evaluation.config import RunConfig
from inkml.records import InputError
from inkml.settings import SettingsError, validated
from inkml.training.config import Recipe

log = logging.getLogger("inkml")


def register_schemas() -> None:
    """Give Hydra the keys and defaults of the typed groups, so that the YAML files repeat none of them."""
    store, defaults = ConfigStore.instance(), RunConfig().model_dump(mode="json")
    for group, union in (("data", DataSource), ("model", Recipe)):
        del defaults[group]
        for choice in get_args(get_args(union)[0]):
            store.store(f"{choice().kind}_schema", choice().model_dump(mode="json"), group)
    store.store("schema", defaults)
    sweeper.register()


def typed(config: DictConfig, command: str, sweeping: bool) -> RunConfig:
    values: Any = OmegaConf.to_container(config, resolve=True)
    if values["split"]["validation"] == "auto":
        chooses = command == "train" or sweeping or values["trainer"]["patience"]
        values["split"]["validation"] = "documents" if chooses else "none"
    return validated(RunConfig, values)


def save_config(config: DictConfig, folder: Path) -> None:
    """As Hydra would, but it does so before a run can refuse its folder."""
    context = HydraConfig.get()
    folder.mkdir(exist_ok=True)
    for name, own in (("config", config), ("hydra", {"hydra": context}), ("overrides", context.overrides.task)):
        (folder / f"{name}.yaml").write_text(OmegaConf.to_yaml(own), encoding="utf-8")


def task(config: DictConfig) -> dict:
    from inkml.evaluation.runs import run

    context = HydraConfig.get()
    command: Any = context.job.name
    sweeping, folder = context.mode == RunMode.MULTIRUN, Path(context.runtime.output_dir)
    try:
        results = run(command, typed(config, command, sweeping), folder, lambda: save_config(config, folder / ".hydra"))
    except (SettingsError, InputError, FloatingPointError) as error:
        if sweeping:
            raise
        print(f"inkml: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, SettingsError) else 1) from None
    for part, own in (("validation", results.get("validation", {})), ("test", results)):
        if figures := [f"{name} {own[name]:.4f}" for name in ("accuracy", "auc", "cllr") if own.get(name) is not None]:
            log.info("%s: %s", part, ", ".join(figures))
    log.info("results are in %s", folder)
    return results


def run_hydra(command: str, arguments: list[str]) -> int:
    register_schemas()
    keep_freed_memory()
    sys.argv = [f"inkml {command}", *with_quoted_paths(arguments)]
    try:
        # argparse checks each help text as it is added, and one of Hydra 1.3's is not a string.
        with patch.object(ArgumentParser, "_check_help"):
            hydra.main("pkg://inkml.configs", command, version_base="1.3")(task)()
    except SystemExit as stop:
        # Hydra exits with 1 when it cannot compose the config, which is wrong usage.
        cause = stop.__context__
        return 2 if isinstance(cause, hydra.errors.HydraException | SettingsError) else int(stop.code or 0)
    return 0

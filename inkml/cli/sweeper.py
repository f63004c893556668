"""Grid and Optuna sweeps over any Hydra launcher.

Hydra's own sweeper stops at the first failed trial, and its Optuna plugin pins Optuna below 3.
"""

import csv
import itertools
import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.errors import HydraException
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from inkml.evaluation.outputs import FolderTaken, markdown, write_table
from inkml.io.tables import as_text
from inkml.settings import SettingsError

log = logging.getLogger("inkml")
# Hydra takes plugins only from this namespace. An alias keeps inkml out of every other Hydra program's start-up.
PLUGIN_MODULE = "hydra_plugins.inkml"
DIRECTIONS = {"cllr": "minimize"} | dict.fromkeys(("accuracy", "auc", "page_recall", "f1"), "maximize")


@dataclass(frozen=True)
class Trial:
    number: int
    overrides: Sequence[str]
    validation: dict[str, Any]
    problem: str = ""

    def figure(self, name: str) -> float | None:
        """A figure stands alone, or as the ``value`` beside its interval."""
        found = self.validation.get(name)
        found = found.get("value") if isinstance(found, dict) else found
        return found if isinstance(found, int | float) and math.isfinite(found) else None


class RankingSweeper(Sweeper):
    """Ranks trials on their validation pairs. Test figures stay in each trial's folder and play no part."""

    __module__ = PLUGIN_MODULE

    def __init__(
        self,
        metric: str,
        direction: str | None,
        params: dict[str, str],
        trials: int | None = None,
        batch: int = 1,
        seed: int = 0,
    ) -> None:
        self.metric, self.params, self.trials, self.batch, self.seed = metric, params, trials, batch, seed
        self.direction = direction or DIRECTIONS.get(metric)
        self.done: list[Trial] = []

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> list[Trial]:
        assert self.hydra_context is not None and self.config is not None
        if self.direction not in ("minimize", "maximize"):
            raise HydraException(
                f"hydra.sweeper.metric must be one of {', '.join(DIRECTIONS)}; "
                "for another validation figure, set hydra.sweeper.direction to minimize or maximize"
            )
        parser = OverridesParser.create(self.hydra_context.config_loader)
        given = parser.parse_overrides([*(f"{key}={value}" for key, value in self.params.items()), *arguments])
        overrides = list({each.get_key_element(): each for each in given}.values())
        fixed = [
            f"{each.get_key_element()}={each.get_value_element_as_str()}"
            for each in overrides
            if not each.is_sweep_override()
        ]
        swept = [each for each in overrides if each.is_sweep_override()]
        self.folder = Path(self.config.hydra.sweep.dir)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.earlier = _ranked_settings(self.folder / "ranking.csv")
        if not (record := self.folder / "multirun.yaml").exists():
            OmegaConf.save(self.config, record)
        if self.trials is None:
            self._grid(fixed, swept)
        else:
            self._search(fixed, swept, self.trials)
        OmegaConf.save(self.config, record)
        self._rank(self.folder)
        return self.done

    def _grid(self, fixed: list[str], swept: list[Override]) -> None:
        if not all(each.is_discrete_sweep() for each in swept):
            raise HydraException("interval() needs hydra/sweeper=optuna")
        axes = [[f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()] for each in swept]
        self._launch(fixed, choices := list(itertools.product(*axes)), len(choices))

    def _search(self, fixed: list[str], swept: list[Override], count: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        space: dict[str, optuna.distributions.BaseDistribution] = {}
        for each in swept:
            value: Any = each.value()
            if each.is_discrete_sweep():
                space[each.get_key_element()] = optuna.distributions.CategoricalDistribution(
                    list(each.sweep_string_iterator())
                )
            else:
                kind = (
                    optuna.distributions.IntDistribution
                    if isinstance(value.start, int)
                    else optuna.distributions.FloatDistribution
                )
                space[each.get_key_element()] = kind(value.start, value.end, log="log" in value.tags)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.seed, constant_liar=self.batch > 1))
        while len(self.done) < count:
            asked = [study.ask(space) for _ in range(min(self.batch, count - len(self.done)))]
            trials = self._launch(
                fixed, [[f"{key}={value}" for key, value in each.params.items()] for each in asked], count
            )
            for question, trial in zip(asked, trials, strict=True):
                if math.isinf(self._cost(trial)):
                    study.tell(question, state=optuna.trial.TrialState.FAIL)
                else:
                    study.tell(question, self._cost(trial))

    def _launch(self, fixed: list[str], choices: Sequence[Sequence[str]], planned: int) -> list[Trial]:
        """A sweep may resume or extend the one in its folder, and replaces no other."""
        assert self.launcher is not None
        jobs, first = [[*fixed, *own] for own in choices], len(self.done)
        self.validate_batch_is_legal(jobs)
        settings = {number: as_text(" ".join(own)) for number, own in enumerate(choices, first)}
        if planned < len(self.earlier) or any(self.earlier.get(at, own) != own for at, own in settings.items()):
            raise HydraException(f"{self.folder}: holds a sweep with other trials; choose another hydra.sweep.dir")
        for own, returned in zip(choices, self.launcher.launch(jobs, first), strict=True):
            value = returned._return_value  # the public property raises a failed job's error
            if isinstance(value, FolderTaken):
                raise HydraException(str(value).replace("hydra.run.dir", "hydra.sweep.dir"))
            if returned.status == JobStatus.COMPLETED:
                self.done.append(Trial(len(self.done), own, value.get("validation") or value.get("held_out", {})))
            else:
                kind = "" if isinstance(value, SettingsError) else f"{type(value).__name__}: "
                self.done.append(Trial(len(self.done), own, {}, " ".join(f"{kind}{value}".split())))
        return self.done[first:]

    def _cost(self, trial: Trial) -> float:
        value = trial.figure(self.metric)
        return math.inf if value is None else value if self.direction == "minimize" else -value

    def _rank(self, folder: Path) -> None:
        reported = [name for name in DIRECTIONS if any(name in trial.validation for trial in self.done)]
        rows = [
            {
                "rank": "-" if math.isinf(self._cost(trial)) else rank,
                "trial": trial.number,
                "settings": " ".join(trial.overrides),
                **{
                    f"validation {name}": "-" if (value := trial.figure(name)) is None else round(value, 4)
                    for name in dict.fromkeys([*reported, self.metric])
                },
                "problem": trial.problem or (f"no validation {self.metric}" if math.isinf(self._cost(trial)) else ""),
            }
            for rank, trial in enumerate(sorted(self.done, key=self._cost), 1)
        ]
        write_table(folder, "ranking", rows)
        log.info("ranked by validation %s, in %s\n%s", self.metric, folder / "ranking.csv", markdown(rows))
        if all(trial.problem for trial in self.done):
            raise SystemExit(1)


def _ranked_settings(ranking: Path) -> dict[int, str]:
    if not ranking.exists():
        return {}
    with ranking.open(newline="", encoding="utf-8", errors="surrogateescape") as stream:
        return {int(row["trial"]): row["settings"] for row in csv.DictReader(stream)}


def register() -> None:
    sys.modules[PLUGIN_MODULE] = sys.modules[__name__]
    Plugins.instance().register(RankingSweeper)
    common: dict[str, Any] = {
        "_target_": f"{PLUGIN_MODULE}.RankingSweeper",
        "metric": "cllr",
        "direction": None,
        "params": {},
    }
    ConfigStore.instance().store("grid", common, "hydra/sweeper")
    ConfigStore.instance().store("optuna", {**common, "trials": 20, "batch": 1, "seed": 0}, "hydra/sweeper")

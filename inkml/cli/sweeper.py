"""Grid and Optuna sweeps over any Hydra launcher.

Hydra's own sweeper stops at the first failed trial, and its Optuna plugin pins Optuna below 3.
"""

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

from inkml.evaluation.outputs import markdown, write_table
from inkml.settings import SettingsError

log = logging.getLogger("inkml")
# Hydra takes plugins only from this namespace. An alias keeps inkml out of every other Hydra program's start-up.
PLUGIN_MODULE = "hydra_plugins.inkml"
SIGNS = {"cllr": 1, "accuracy": -1, "auc": -1}


@dataclass(frozen=True)
class Trial:
    number: int
    overrides: Sequence[str]
    validation: dict[str, Any]
    problem: str = ""


class RankingSweeper(Sweeper):
    """Ranks trials on their validation pairs. Test figures stay in each trial's folder and play no part."""

    __module__ = PLUGIN_MODULE

    def __init__(
        self, metric: str, params: dict[str, str], trials: int | None = None, batch: int = 1, seed: int = 0
    ) -> None:
        self.metric, self.params, self.trials, self.batch, self.seed = metric, params, trials, batch, seed
        self.done: list[Trial] = []

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> list[Trial]:
        assert self.hydra_context is not None and self.config is not None
        if self.metric not in SIGNS:
            raise HydraException(f"hydra.sweeper.metric must be one of {', '.join(SIGNS)}")
        parser = OverridesParser.create(self.hydra_context.config_loader)
        given = parser.parse_overrides([*(f"{key}={value}" for key, value in self.params.items()), *arguments])
        overrides = list({each.get_key_element(): each for each in given}.values())
        fixed = [
            f"{each.get_key_element()}={each.get_value_element_as_str()}"
            for each in overrides
            if not each.is_sweep_override()
        ]
        swept = [each for each in overrides if each.is_sweep_override()]
        folder = Path(self.config.hydra.sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(self.config, folder / "multirun.yaml")
        if self.trials is None:
            self._grid(fixed, swept)
        else:
            self._search(fixed, swept, self.trials)
        self._rank(folder)
        return self.done

    def _grid(self, fixed: list[str], swept: list[Override]) -> None:
        if not all(each.is_discrete_sweep() for each in swept):
            raise HydraException("interval() needs hydra/sweeper=optuna")
        axes = [[f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()] for each in swept]
        self._launch(fixed, list(itertools.product(*axes)))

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
            trials = self._launch(fixed, [[f"{key}={value}" for key, value in each.params.items()] for each in asked])
            for question, trial in zip(asked, trials, strict=True):
                if math.isinf(self._cost(trial)):
                    study.tell(question, state=optuna.trial.TrialState.FAIL)
                else:
                    study.tell(question, self._cost(trial))

    def _launch(self, fixed: list[str], choices: Sequence[Sequence[str]]) -> list[Trial]:
        assert self.launcher is not None
        jobs, first = [[*fixed, *own] for own in choices], len(self.done)
        self.validate_batch_is_legal(jobs)
        for own, returned in zip(choices, self.launcher.launch(jobs, first), strict=True):
            value = returned._return_value  # the public property raises a failed job's error
            if returned.status == JobStatus.COMPLETED:
                self.done.append(Trial(len(self.done), own, value.get("validation", {})))
            else:
                kind = "" if isinstance(value, SettingsError) else f"{type(value).__name__}: "
                self.done.append(Trial(len(self.done), own, {}, " ".join(f"{kind}{value}".split())))
        return self.done[first:]

    def _cost(self, trial: Trial) -> float:
        value = trial.validation.get(self.metric)
        return math.inf if value is None else SIGNS[self.metric] * value

    def _rank(self, folder: Path) -> None:
        rows = [
            {
                "rank": "-" if math.isinf(self._cost(trial)) else rank,
                "trial": trial.number,
                "settings": " ".join(trial.overrides),
                **{
                    f"validation {name}": "-" if (value := trial.validation.get(name)) is None else round(value, 4)
                    for name in SIGNS
                },
                "problem": trial.problem or ("no validation pairs" if math.isinf(self._cost(trial)) else ""),
            }
            for rank, trial in enumerate(sorted(self.done, key=self._cost), 1)
        ]
        write_table(folder, "ranking", rows)
        log.info("ranked by validation %s, in %s\n%s", self.metric, folder / "ranking.csv", markdown(rows))
        if all(trial.problem for trial in self.done):
            raise SystemExit(1)


def register() -> None:
    sys.modules[PLUGIN_MODULE] = sys.modules[__name__]
    Plugins.instance().register(RankingSweeper)
    common = {"_target_": f"{PLUGIN_MODULE}.RankingSweeper", "metric": "cllr", "params": {}}
    ConfigStore.instance().store("grid", common, "hydra/sweeper")
    ConfigStore.instance().store("optuna", {**common, "trials": 20, "batch": 1, "seed": 0}, "hydra/sweeper")

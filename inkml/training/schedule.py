"""The optimiser and learning-rate schedule of the encoder and the finder."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig

WARM_UP = 0.15
FIRST_RATE, LAST_RATE = 1 / 25, 1 / 250_000  # of the highest
MOMENTUM = (0.85, 0.95)
FEWEST_STEPS = 20


class OneCycle(torch.optim.lr_scheduler.LRScheduler):
    """torch's ``OneCycleLR``, but asking for the run's length as it goes, so that a checkpoint can be trained on."""

    def __init__(self, optimiser: torch.optim.AdamW, steps: Callable[[], float]) -> None:
        self.steps = steps
        super().__init__(optimiser)

    def get_lr(self) -> list[Any]:
        step = self.last_epoch
        steps = max(FEWEST_STEPS, self.steps() if step else 0)  # a Trainer cannot tell before it has its data
        peak = WARM_UP * steps - 1
        away, low = (1 - step / peak, FIRST_RATE) if step <= peak else ((step - peak) / (steps - 1 - peak), LAST_RATE)
        height = (1 + math.cos(math.pi * min(1, away))) / 2
        for group in self.optimizer.param_groups:
            group["betas"] = (MOMENTUM[1] + (MOMENTUM[0] - MOMENTUM[1]) * height, group["betas"][1])
        return [rate * (low + (1 - low) * height) for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().state_dict().items() if key != "steps"}


def one_cycle(
    model: torch.nn.Module, rate: float, weight_decay: float, steps: int | Callable[[], float]
) -> OptimizerLRSchedulerConfig:
    """For ``configure_optimizers``. In any Trainer, ``steps`` can be ``lambda: trainer.estimated_stepping_batches``."""
    optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=weight_decay, foreach=True)
    schedule = OneCycle(optimiser, steps if callable(steps) else lambda: steps)
    return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

"""The small fitted model that turns the evidence at a boundary into a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Decision:
    """Linear in its inputs, in log10 odds. The bias puts 0 where `false_alarms` of the one-pen pages passed it."""

    weights: Mapping[str, float]
    bias: float
    spread: Sequence[Sequence[float]]  # the covariance of one ink's profile on the pages that it was fitted on
    pages: int
    false_alarms: float
    recall: float  # of the additions made to those pages
    # From the pair model's logits to the ratios that it was fitted on, whatever the model's calibration becomes.
    slope: float = 1.0
    offset: float = 0.0

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """
        >>> Decision({"hue": 2.0}, -3.0, [[1.0]], 100, 0.02, 0.8)({"hue": np.array([1.0, 2.0])}).tolist()
        [-1.0, 1.0]
        """
        return np.array(list(self.weights.values())) @ np.stack([inputs[name] for name in self.weights]) + self.bias

"""Luo et al.'s methods with their thresholds and bands fitted on labelled cubes, and their rivals."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

from inkml import ops
from inkml.cubes.grouping import group_inks
from inkml.cubes.windows import Ranges, inks_in, score_windows, slide
from inkml.data.cube_set import LabelledCube
from inkml.evaluation.config import Cubes
from inkml.ops.windows import Score
from inkml.settings import Settings

Bands = tuple[int, ...] | None
OUTLIERS: tuple[Score, ...] = ("lof", "cof", "inflo")
#: name: (criterion, whether bands are selected, outlier score)
LUO_METHODS: dict[str, tuple[Score, bool, Score | None]] = {
    "Schwarz": ("schwarz", False, None),
    "Schwarz, bands": ("schwarz", True, None),
    "P2P": ("p2p", False, None),
    "P2P, bands": ("p2p", True, None),
    **{f"P2P + {name.upper()}, bands": ("p2p", True, name) for name in OUTLIERS},
}
KHAN, ADAPTIVE = "whole-note k-means", "adaptive"
METHODS = (*LUO_METHODS, KHAN, ADAPTIVE)


@dataclass
class Case:
    """A labelled cube's windows. Scores are remembered, since folds and methods share them."""

    cube: LabelledCube
    config: Cubes
    device: torch.device
    _scores: dict[tuple[Score, Bands, int], np.ndarray] = field(default_factory=dict)

    def ranges(self, every: int = 1) -> Ranges:
        pixels = self.cube.pixels
        return Ranges(*(each[::every] for each in slide(pixels.x, pixels.shape[1], self.config.window)))

    def truth(self, every: int = 1) -> np.ndarray:
        return (inks_in(self.ranges(every), self.cube.inks) > 1).numpy()

    def scores(self, name: Score, bands: Bands = None, every: int = 1) -> np.ndarray:
        if (name, bands, every) not in self._scores:
            # Spectra have unit length over all bands; a subset keeps those values, as in Khan et al.
            points = functional.normalize(self.cube.pixels.spectra, dim=1).to(self.device)
            points = points if bands is None else points[:, list(bands)]
            names = OUTLIERS if name in OUTLIERS else (name,)
            settings = Settings(knn=self.config.knn, window=self.config.window)
            for key, values in score_windows(points, self.ranges(every), names, settings, normalise=False).items():
                self._scores[key, bands, every] = values.cpu().numpy()  # type: ignore[index]
        return self._scores[name, bands, every]


def best_threshold(scores: np.ndarray, truth: np.ndarray) -> tuple[float, int]:
    """The threshold above which "two inks" is right most often, and how many windows it gets right."""
    if not len(scores):
        return np.inf, 0
    levels, level = np.unique(scores, return_inverse=True)
    right = truth.sum() + np.bincount(level, 1 - 2.0 * truth).cumsum()
    best = len(right) - 1 - int(right[::-1].argmax())
    return float(levels[best : best + 2].mean()) if best + 1 < len(levels) else np.inf, int(right[best])


def select_bands(cases: Sequence[Case], criterion: Score) -> Bands:
    """Forward selection: add the band that most raises training accuracy, until none does."""
    config = cases[0].config
    cases, every = cases[: config.search_cubes], max(1, config.search_stride // config.window.stride)
    truth = np.concatenate([case.truth(every) for case in cases])
    chosen: tuple[int, ...] = ()
    best, count = 0, cases[0].cube.pixels.spectra.shape[1]
    while len(chosen) < min(count, config.most_bands):
        trials = [(*chosen, band) for band in range(count) if band not in chosen]
        right = [
            best_threshold(np.concatenate([case.scores(criterion, bands, every) for case in cases]), truth)[1]
            for bands in trials
        ]
        if max(right) <= best:
            break
        best, chosen = max(right), trials[int(np.argmax(right))]
    return chosen or None


@dataclass(frozen=True)
class Rule:
    """Two inks where any of the scores passes its threshold."""

    bands: Bands
    thresholds: dict[Score, float]

    def __call__(self, case: Case) -> np.ndarray:
        return np.any([case.scores(name, self.bands) > limit for name, limit in self.thresholds.items()], 0)


def fit_rules(cases: Sequence[Case]) -> dict[str, Rule]:
    truth = np.concatenate([case.truth() for case in cases])
    selected = {criterion: select_bands(cases, criterion) for criterion in ("schwarz", "p2p")}
    rules = {}
    for method, (criterion, selects, outlier) in LUO_METHODS.items():
        bands, undecided = selected[criterion] if selects else None, np.ones_like(truth)
        thresholds: dict[Score, float] = {}
        for name in (criterion, outlier) if outlier else (criterion,):
            scores = np.concatenate([case.scores(name, bands) for case in cases])
            thresholds[name] = best_threshold(scores[undecided], truth[undecided])[0]
            undecided &= scores <= thresholds[name]
        rules[method] = Rule(bands, thresholds)
    return rules


def pixel_labels(case: Case) -> dict[str, torch.Tensor]:
    """The two methods that label pixels, and that fit nothing."""
    pixels = case.cube.pixels
    found = group_inks(pixels)
    khan = ops.kmeans(functional.normalize(pixels.spectra, dim=1)).labels
    return {KHAN: khan, ADAPTIVE: found.labels if found else torch.zeros_like(khan)}


def pixel_accuracy(labels: torch.Tensor, truth: torch.Tensor) -> float:
    """Under the best one-to-one matching of found inks to true ones."""
    from scipy.optimize import linear_sum_assignment

    counts = (functional.one_hot(labels).T @ functional.one_hot(truth)).numpy()
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth))

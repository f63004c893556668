"""Scoring the folds of a pair model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from inkml.data.descriptions import PairChunks
from inkml.data.splits import Fold
from inkml.data.word_set import WordSet
from inkml.evaluation import metrics
from inkml.models.pair_model import PairModel


@dataclass(frozen=True)
class Scored:
    """Pooled over folds, one entry for each time that a pair was scored."""

    words: WordSet
    rows: np.ndarray
    fold: np.ndarray
    scores: np.ndarray
    bounded: np.ndarray

    @property
    def different(self) -> np.ndarray:
        return self.words.different[self.rows]

    @property
    def right(self) -> np.ndarray:
        return (self.scores > 0) == self.different

    @cached_property
    def units(self) -> np.ndarray:
        """What is resampled for intervals: the document, or the couple of unlabelled pages."""
        first = self.words.pairs[self.rows, 0]
        if self.words.couple is not None and not self.words.labelled.any():
            return self.words.couple[first]
        return np.unique(self.words.document, return_inverse=True)[1][first]

    def where(self, chosen: np.ndarray) -> Scored:
        return Scored(self.words, self.rows[chosen], self.fold[chosen], self.scores[chosen], self.bounded[chosen])

    def summary(self) -> dict:
        """Of the bounded ratios, which are those that users are given."""
        ordered_pairs = 2 * len(np.unique(self.rows))
        return {**metrics.pair_metrics(self.bounded, self.different, self.units), "pairs": ordered_pairs}


def score_folds(
    words: WordSet,
    folds: Sequence[Fold],
    models: Sequence[PairModel],
    part: Literal["validation", "test"] = "test",
    degradation: str | None = None,
) -> Scored:
    rows = [np.sort(getattr(fold, part)) for fold in folds]
    parts = [[torch.zeros(0)] for _ in folds]
    for chunk in PairChunks(words, type(models[0]), np.concatenate(rows), degradation):
        for model, own, scored in zip(models, rows, parts, strict=True):
            scored.append(model.log_lr(chunk.words, chunk.pairs[np.isin(chunk.rows, own)]).cpu())
    scores = [torch.cat(scored) for scored in parts]
    bounded = [model.bounded(own) for model, own in zip(models, scores, strict=True)]
    names = np.repeat([fold.name for fold in folds], [len(own) for own in rows])
    return Scored(words, np.concatenate(rows), names, torch.cat(scores).numpy(), torch.cat(bounded).numpy())

"""Does a pair model survive another capture, and does it see ink or handwriting?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from inkml.data.descriptions import describe_words
from inkml.data.splits import Fold
from inkml.data.synthetic.degrade import DEGRADATIONS
from inkml.data.word_set import WordSet
from inkml.evaluation import metrics
from inkml.evaluation.pair_errors import write_pair_table
from inkml.evaluation.pairs import score_folds
from inkml.features.word import Word
from inkml.models.pair_model import LN_10, PairModel
from inkml.records import Box, CannotJudge
from inkml.scans import capture
from inkml.scans.artefacts import GRID, TILE

MOST_WORDS = 400


def robustness(
    words: WordSet, folds: Sequence[Fold], models: Sequence[PairModel], names: Sequence[str]
) -> tuple[dict, dict[str, np.ndarray]]:
    """Accuracy on degraded test words, with no refusal, and the share of groups that a scan would refuse;
    then the same for each pair, as columns of ``pairs.csv``.
    """
    results, columns = {}, {}
    for name in names:
        scored = score_folds(words, folds, models, degradation=name)
        groups, columns["group"] = np.unique(words.pair_group[scored.rows], return_inverse=True)
        refused = np.array([_is_refused(list(map(DEGRADATIONS[name], words.pixels_of(at)[0]))) for at in groups])
        results[name] = {**metrics.mean_with_interval(scored.right, scored.units), "refused": float(refused.mean())}
        columns[f"log10_lr_{name}"] = scored.bounded.astype(float) / LN_10
        columns[f"refused_{name}"] = refused[columns["group"]].astype(int)
    return results, columns


def _is_refused(crops: list[np.ndarray]) -> bool:
    """One document's words, laid out again as a page."""
    height, width = (max(TILE, *(crop.shape[axis] for crop in crops)) // GRID * GRID + GRID for axis in (0, 1))
    rows = [np.pad(crop, ((0, height - len(crop)), (0, width - crop.shape[1]), (0, 0)), "reflect") for crop in crops]
    boxes = [Box(0, at * height, crop.shape[1], at * height + len(crop)) for at, crop in enumerate(crops)]
    try:
        capture.check_capture(np.concatenate(rows), boxes)
        capture.check_resolution(float(np.median([Word.of(crop).stroke_width for crop in crops])))
    except CannotJudge:
        return True
    return False


def ink_over_handwriting(
    words: WordSet, folds: Sequence[Fold], models: Sequence[PairModel], table: Path
) -> dict | None:
    """Across documents on one paper, with held-out pens: AUC of other pen, same writer over same pen, other writer.

    A model that compared handwriting would score near 0. The pairs are written to ``table``.
    """
    if not words.labelled.any() or (words.writer[words.labelled] == "").any() or not words.pens_are_global:
        return None
    scores, labels, names, scored = [], [], [], []
    for fold, model in zip(folds, models, strict=True):
        held_out = np.flatnonzero(np.isin(words.pen, fold.held_out) & (words.word_group >= 0))
        own = np.random.default_rng(0).permutation(held_out)[:MOST_WORDS]
        described, pairs = describe_words(words, type(model), own), np.transpose(np.triu_indices(len(own), 1))
        pen, writer, paper, document = (
            np.not_equal(*each[own][pairs].T) for each in (words.pen, words.writer, words.paper, words.document)
        )
        chosen = document & ~paper & (pen != writer)
        scores.append(model.log_lr(described, torch.from_numpy(pairs[chosen])).cpu().numpy())
        labels.append(pen[chosen])
        scored.append(own[pairs[chosen]])
        names.append(np.repeat(fold.name, chosen.sum()))
    score, other_pen = np.concatenate(scores), np.concatenate(labels)
    if len(set(other_pen)) < 2:
        return None
    fold_names = np.concatenate(names)
    columns = {
        "fold": fold_names,
        "different": other_pen.astype(int),
        "unbounded_log10_lr": score.astype(float) / LN_10,
    }
    write_pair_table(table, words, np.concatenate(scored), columns)
    found = metrics.pair_metrics(score, other_pen, fold_names)
    return {"auc": found["auc"], "interval": found["intervals"]["auc"], "pairs": len(score)}

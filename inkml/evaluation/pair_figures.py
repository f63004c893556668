"""Pictures of a pair model's test results."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import expit
from torch.utils.tensorboard import SummaryWriter

from inkml.data.descriptions import describe_words
from inkml.data.word_set import WordSet
from inkml.evaluation import metrics
from inkml.evaluation.outputs import figure
from inkml.evaluation.pairs import Scored
from inkml.models.pair_model import LN_10, PairModel
from inkml.report.colours import INK_COLOURS
from inkml.training.calibration import balanced_weights

SHOWN_GROUPS = 100


def draw_pair_figures(scored: Scored, folder: Path) -> Figure:
    with figure(folder / "roc_tippett_calibration.png", 1, 3, (4.4, 4)) as (roc, tippett, calibration):
        roc.plot(*metrics.roc(scored.bounded, scored.different), color=INK_COLOURS[0])
        roc.set(title="ROC", xlabel="same-pen pairs called different", ylabel="different-pen pairs found")
        _draw_tippett(tippett, scored)
        _draw_calibration(calibration, scored)
    return roc.figure


def _draw_tippett(axes: Any, scored: Scored) -> None:
    for side, label, colour in ((False, "same pen", INK_COLOURS[0]), (True, "different pens", INK_COLOURS[1])):
        axes.ecdf(scored.bounded[scored.different == side] / LN_10, complementary=True, label=label, color=colour)
    axes.axvline(0, color="grey", linewidth=0.5)
    axes.set(title="Tippett plot", xlabel="log10 LR", ylabel="share of pairs with a larger LR")
    axes.legend()


def _draw_calibration(axes: Any, scored: Scored) -> None:
    stated, weights = expit(scored.bounded), balanced_weights(scored.different)
    bins = (stated * 8).clip(max=7).astype(int)
    filled = np.bincount(bins) > 0
    x, y = (
        np.bincount(bins, weights * v)[filled] / np.bincount(bins, weights)[filled] for v in (stated, scored.different)
    )
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.5)
    axes.plot(x, y, "o-", color=INK_COLOURS[0])
    axes.set(title="Calibration at even odds", xlabel="stated probability of different pens", ylabel="observed share")


@torch.no_grad()
def log_embeddings(words: WordSet, model: PairModel, board: SummaryWriter) -> None:
    groups = np.random.default_rng(0).permutation(len(words.groups))[:SHOWN_GROUPS]
    shown = np.concatenate([words.groups[at] for at in groups])
    described = describe_words(words, type(model), shown)
    parts = [model.embed(described.take(rows, model.device))[0] for rows in torch.arange(len(shown)).split(64)]
    labels = np.stack([words.pen[shown], words.writer[shown], words.document[shown]], 1).tolist()
    board.add_embedding(torch.cat(parts).cpu(), labels, metadata_header=["pen", "writer", "document"], tag="words")

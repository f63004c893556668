"""From a model's logits to likelihood ratios."""

import math

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.special import expit

from inkml.data.descriptions import PairChunks
from inkml.data.word_set import WordSet, indices_by
from inkml.models.ink_encoder import InkEncoder, mean_colour
from inkml.models.pair_model import Calibration, PairModel

# The shares of pairs that training and calibration take to be mislabelled.
LABEL_NOISE = 0.03  # some labels are wrong, and some pens look alike
WORDS_IN_OTHER_PENS = 0.05  # within an unlabelled page
PAGES_IN_ONE_PEN = 0.15  # between two of them, since most people write with much the same ballpoint

PULL = 0.02
CALIBRATION_GROUPS = 1500
MOST_COLOURS = 256
MOST_LR_FROM_PAGES = 100  # a page only mostly has one pen, so no number of them shows an error to be rarer


def balanced_weights(different: np.ndarray) -> np.ndarray:
    return np.where(different, 0.5 / max(1, different.sum()), 0.5 / max(1, (~different).sum()))


def fit_line(
    logits: np.ndarray, different: np.ndarray, pull: float = 0.0, label_noise: float | np.ndarray = 0.0
) -> tuple[float, float]:
    """Logistic regression at even odds. ``pull`` draws slope and offset towards 1 and 0.

    A share ``label_noise`` of the pairs is taken to be mislabelled, so that one such page cannot flatten the line.
    """
    weights, inputs = balanced_weights(different), np.stack([logits, np.ones_like(logits)], 1).astype(float)
    inputs *= np.where(different, 1, -1)[:, None]

    def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
        right, away = expit(inputs @ line).clip(1e-300), line - (1, 0)
        likelihood = label_noise + (1 - label_noise) * right
        slopes = (1 - label_noise) * right * (1 - right) / likelihood
        return -weights @ np.log(likelihood) + pull * away @ away, -(weights * slopes) @ inputs + 2 * pull * away

    slope, offset = minimize(cost, np.array([1.0, 0.0]), jac=True).x
    return float(slope), float(offset)


def supported_log10_lr(pens: int) -> float:
    """``n`` pens make ``n (n - 1) / 2`` pairs of pens, which cannot show that a confusion is rarer than 1 in that."""
    return math.log10(max(2, math.comb(pens, 2)))


def of_some_groups(words: WordSet, rows: np.ndarray, most: int) -> np.ndarray:
    """The ``rows`` of pairs that lie in a seeded draw of at most ``most`` of their groups."""
    groups = np.random.default_rng(0).permutation(np.unique(words.pair_group[rows]))[:most]
    return rows[np.isin(words.pair_group[rows], groups)]


def pens_to_leave_out(words: WordSet, rows: np.ndarray, members: int, seed: int) -> list[set[str]]:
    """Share the pens out among the members, keeping together those that are paired, so that each member has
    different-pen pairs of which it has seen neither pen. No member loses more than a third of the pens.

    An unlabelled page counts as a pen. With three members or more, each is left out by exactly one.
    """
    labelled = words.pair_is_labelled[rows]
    pens = _share_pens(words, rows[labelled], members, np.random.default_rng(seed))
    pages = _share_pages(words, rows[~labelled], members, np.random.default_rng(seed))
    return [own | others for own, others in zip(pens, pages, strict=True)]


def _share_pens(words: WordSet, rows: np.ndarray, members: int, rng: np.random.Generator) -> list[set[str]]:
    numbers, pairs = np.unique(words.pen_number[words.pairs[rows]], return_inverse=True)
    names, count = np.unique(words.pen)[numbers], len(numbers)
    size = min(max(2, count // members), count // 3)
    if size < 2:
        return [set() for _ in range(members)]
    order = rng.permutation(count)
    ends = np.argsort(order)[pairs].T
    paired = coo_array((np.ones(2 * len(rows), bool), np.hstack([ends, ends[::-1]])), (count, count)).tocsr()
    taken, shares = np.zeros(count, bool), []
    for _ in range(members):
        own, links = np.zeros(count, bool), np.zeros(count, int)
        for _ in range(size):
            pen = np.where(own if taken.all() else taken, -1, links).argmax()
            own[pen] = taken[pen] = True
            links[paired.indices[paired.indptr[pen] : paired.indptr[pen + 1]]] += 1
        shares.append(set(names[order[own]].tolist()))
    return shares


def _share_pages(words: WordSet, rows: np.ndarray, members: int, rng: np.random.Generator) -> list[set[str]]:
    if words.couple is None or len(np.unique(words.couple[words.pairs[rows[words.different[rows]], 0]])) < 2:
        return [set() for _ in range(members)]
    used = np.unique(words.pairs[rows])
    couples, couple = np.unique(words.couple[used], return_inverse=True)
    member = (rng.permutation(len(couples)) % max(3, members))[couple]
    return [set(words.pen[used[member == number]].tolist()) for number in range(members)]


def calibrate_encoder(
    model: PairModel, words: WordSet, rows: np.ndarray, left_out: list[set[str]] | None, adapting: bool
) -> Calibration:
    """On each member's left-out pens; or, if the model has trained on none of these pens, on all pairs.

    Labelled pairs are the better measure. Unlabelled ones join them when ``adapting`` weights to those pages, or
    when there are too few labelled pens.
    """
    labelled = words.pair_is_labelled[rows]
    kinds = [of_some_groups(words, rows[kind], CALIBRATION_GROUPS) for kind in (labelled, ~labelled)]
    kinds = [own for own in kinds if len(set(words.different[own[_unseen(words, own, left_out).any(0)]])) == 2]
    if not kinds:
        return Calibration()
    rows = np.sort(np.concatenate(kinds if adapting else kinds[:1]))
    parts, colours, pens, fewest = [], [], [], math.inf
    for described, pairs, own in PairChunks(words, InkEncoder, rows):
        parts.append(model.member_logits(described, pairs).cpu())
        used, first = np.unique(pairs.numpy(), return_index=True)
        colours.append(mean_colour(described)[used].numpy())
        pens.append(words.pen_number[words.pairs[own]].flatten()[first])
        fewest = min(fewest, float(described.pixels[used].min()))
    logits, unseen = torch.cat(parts, 1).numpy(), _unseen(words, rows, left_out)
    logits, scored = logits.mean(0) if left_out is None else logits[unseen], rows[unseen.nonzero()[1]]
    different = words.different[scored]
    noise = np.where(
        words.pair_is_labelled[scored], LABEL_NOISE, np.where(different, PAGES_IN_ONE_PEN, WORDS_IN_OTHER_PENS)
    )
    colour = np.concatenate(colours)
    return Calibration(
        *fit_line(logits, different, PULL, noise),
        _supported_by(words, rows),
        fewest,
        [np.median(colour[own], 0).round(4).tolist() for own in indices_by(np.concatenate(pens))[:MOST_COLOURS]],
    )


def _unseen(words: WordSet, rows: np.ndarray, left_out: list[set[str]] | None) -> np.ndarray:
    """``[members, P]``, or one row if nothing was trained."""
    if left_out is None:
        return np.ones((1, len(rows)), bool)
    return np.stack([np.isin(words.pen, list(pens))[words.pairs[rows]].all(1) for pens in left_out])


def _supported_by(words: WordSet, rows: np.ndarray) -> float:
    used = np.unique(words.pairs[rows])
    labelled = used[words.labelled[used]]
    # Names that hold only within a page do not say how many pens there are: count the fullest page's.
    scopes = [labelled] if words.pens_are_global else [labelled[own] for own in indices_by(words.document[labelled])]
    pens = max(len(set(words.pen_number[own])) for own in scopes)
    couples = len(set(words.pen_number[used[~words.labelled[used]]])) // 2
    return max(supported_log10_lr(pens), math.log10(min(max(1, couples), MOST_LR_FROM_PAGES)))

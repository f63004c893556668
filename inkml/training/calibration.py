"""From a model's logits to likelihood ratios."""

import math
from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from inkml.data.word_set import WordSet


def balanced_weights(different: np.ndarray) -> np.ndarray:
    return np.where(different, 0.5 / max(1, different.sum()), 0.5 / max(1, (~different).sum()))


def fit_line(
    logits: np.ndarray, different: np.ndarray, pull: float = 0.0, label_noise: float = 0.0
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


def pens_to_leave_out(words: WordSet, rows: np.ndarray, members: int, seed: int) -> list[set[str]]:
    """Share the pens out among the members, keeping together those that are paired, so that each member has
    different-pen pairs of which it has seen neither pen. No member loses more than a third of the pens.
    """
    paired = {frozenset(pair) for pair in words.pen[words.pairs[rows]].tolist()}
    pens = np.random.default_rng(seed).permutation(sorted(frozenset().union(*paired))).tolist()
    size = min(max(2, len(pens) // members), len(pens) // 3)
    if size < 2:
        return [set() for _ in range(members)]
    taken: set[str] = set()
    shares = []
    for _ in range(members):
        share: list[str] = []
        for _ in range(size):
            free = [pen for pen in pens if pen not in taken] or [pen for pen in pens if pen not in share]
            links = [sum(frozenset(two) in paired for two in combinations([*share, pen], 2)) for pen in free]
            share.append(free[int(np.argmax(links))])
            taken.add(share[-1])
        shares.append(set(share))
    return shares

"""How good a set of likelihood ratios is. Scores are natural-log LRs, positive for different inks."""

from collections.abc import Callable

import numpy as np

from inkml.data.word_set import indices_by

RESAMPLES = 1000


def accuracy(scores: np.ndarray, different: np.ndarray) -> float:
    return float(((scores > 0) == different).mean())


def roc(scores: np.ndarray, different: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates at every distinct score."""
    levels = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.append(0, np.bincount(levels, side).cumsum()) for side in (~different, different))
    return false / false[-1], true / true[-1]


def auc(scores: np.ndarray, different: np.ndarray) -> float:
    false, true = roc(scores, different)
    return float(np.trapezoid(true, false))


def cllr(scores: np.ndarray, different: np.ndarray) -> float:
    """The log-likelihood-ratio cost in bits: 0 is perfect, and 1 is no better than always answering LR = 1."""
    costs = np.logaddexp(0, -scores[different]).mean() + np.logaddexp(0, scores[~different]).mean()
    return float(costs / (2 * np.log(2)))


def interval(measure: Callable[[np.ndarray], float], units: np.ndarray) -> list[float] | None:
    """The 95% bootstrap interval of ``measure(rows)``, resampling whole ``units`` such as cheques."""
    rows, rng = indices_by(units), np.random.default_rng(0)
    if len(rows) < 2:
        return None
    draws = rng.integers(len(rows), size=(min(RESAMPLES, max(100, 10_000_000 // len(units))), len(rows)))
    values = [measure(np.concatenate([rows[at] for at in draw])) for draw in draws]
    return np.nanpercentile(values, [2.5, 97.5]).tolist()


def mean_with_interval(values: np.ndarray, units: np.ndarray) -> dict[str, object]:
    return {"value": float(values.mean()), "interval": interval(lambda rows: float(values[rows].mean()), units)}


def pair_metrics(scores: np.ndarray, different: np.ndarray, units: np.ndarray) -> dict:
    def needs_both(measure: Callable[..., float]) -> Callable[[np.ndarray], float]:
        return lambda rows: measure(scores[rows], different[rows]) if np.ptp(different[rows] * 1) else np.nan

    measures = {"accuracy": lambda rows: accuracy(scores[rows], different[rows])}
    if np.ptp(different * 1):
        measures |= {"auc": needs_both(auc), "cllr": needs_both(cllr)}
    return {
        "auc": None,
        "cllr": None,
        **{name: measure(np.arange(len(scores))) for name, measure in measures.items()},
        "intervals": {name: interval(measure, units) for name, measure in measures.items()},
    }


def wilson(hits: int, count: int) -> dict[str, object]:
    """A share of independent trials, with Wilson's 95% interval."""
    from scipy.stats import binomtest

    return {
        "value": hits / count,
        "interval": list(binomtest(hits, count).proportion_ci(method="wilson")),
        "count": count,
    }

"""Fitting the decision, on pages that the networks which judge them did not train on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit

from inkml.data.measured_pages import measured_pages
from inkml.data.word_set import WordSet
from inkml.models.decision import Decision
from inkml.models.pair_model import LN_10, PairModel
from inkml.models.weights import shipped_decision
from inkml.scans.boundaries import LINK, find_boundaries, is_reliable, steps_on
from inkml.scans.compare import compare
from inkml.scans.describe import describe_measured
from inkml.scans.spread import usual_spread
from inkml.training.altered_pages import PennedPage, variants

FALSE_ALARMS = 0.025  # of one-pen pages, with each source of pages counting alike
FEWEST_PAGES, MOST_PAGES = 40, 800
ADDITIONS = 800  # for each source of pages
FOLDS = 4
TAIL, MOST_MISLABELLED = 0.3, 0.05  # of the clean pages: those that set the threshold, and those that may hold two pens
# Few pages make the tail that sets the threshold, and a freer fit learns them by heart.
PENALTY = 0.1
CLEAN_WEIGHT = 3.0
LABEL_NOISE = (0.005, 0.1)  # of clean pages; and of additions, whose donor may be the same kind of pen
# Ten times the boundaries cost this much score. A source's pages are all about as long, so a fit would confuse length
# with capture. It follows from the tail of clean scores, which falls by a factor of e in about 0.3.
PER_DECADE = -0.7
# Weights that the pages at hand may be too few to teach. Light and focus drift along a link between lines, though not
# on a flat-bed; and a highlighter tints the ink under it by more than two pens differ.
AT_MOST = {"is_link": -0.5, "paper_edge": -1.5}
SHARPNESS = 2.0  # of the soft maximum over a page's boundaries
FREE = ("is_cut", "minor_support")
# These can only lower a score, and the rest can only raise it.
AGAINST = ("finder_doubt", "paper_tint", "paper_roughness", "crowded", "overwritten", "impurity", "loops")

log = logging.getLogger("inkml")


@dataclass(frozen=True)
class Bag:
    """The boundaries of one page that should all score low, or of which one should score high."""

    inputs: np.ndarray  # [boundaries, inputs]
    is_altered: bool
    source: str
    page: int
    is_simulated: bool


@dataclass(frozen=True)
class _Held:
    page: PennedPage
    model: PairModel  # that has not trained on it
    source: str
    number: int
    is_simulated: bool


@torch.no_grad()
def fit_decision(
    model: PairModel, words: WordSet, rows: np.ndarray, left_out: list[set[str]] | None, start: Decision | None = None
) -> Decision | None:
    """None if there are too few pages. ``left_out`` has each member's pens, or is None if none of ``words`` trained.

    The fit is drawn towards ``start``, which keeps what other pages have shown.
    """
    pages = _held_out_pages(model, words, np.unique(words.pairs[rows]), left_out)
    if len({each.number for each in pages}) < FEWEST_PAGES:
        kept = "shipped decision" if start in (None, shipped_decision()) else "decision of model.init"
        log.warning("keeping the %s: fitting one needs at least %d whole pages", kept, FEWEST_PAGES)
        return None
    spread = _spread(pages)
    names, bags = bags_of(pages, spread)
    line = model.decision or model.calibration
    return replace(fit_bags(names, bags, spread, start), slope=line.slope, offset=line.offset)


def _held_out_pages(
    model: PairModel, words: WordSet, chosen: np.ndarray, left_out: list[set[str]] | None
) -> list[_Held]:
    judges = [model] if left_out is None else [model.select([member]) for member in range(model.members)]
    for judge in judges:
        judge.calibration, judge.decision = model.calibration, model.decision
    pages = []
    for each in measured_pages(words, chosen, MOST_PAGES, FEWEST_PAGES):
        pen = each.main_pen
        if (member := 0 if left_out is None else next((n for n, own in enumerate(left_out) if pen in own), -1)) >= 0:
            described = describe_measured(each.layout, each.measured, judges[member])
            page = PennedPage(described, each.pen, pen).only(each.pen != "")
            pages.append(_Held(page, judges[member], each.source, each.number, each.is_simulated))
    return pages


def _spread(pages: Sequence[_Held]) -> np.ndarray:
    steps: dict[str, list[np.ndarray]] = {}
    for each in (each for each in pages if not each.is_simulated):
        page = each.page.only(each.page.pen == each.page.main_pen).page
        steps.setdefault(each.source, []).extend(steps_on(page, np.flatnonzero(is_reliable(page, page.layout.words))))
    return np.mean([usual_spread(np.concatenate(own)) for own in steps.values()], 0)


def bags_of(pages: Sequence[_Held], spread: np.ndarray) -> tuple[list[str], list[Bag]]:
    rng, names, bags = np.random.default_rng(0), [], []
    kin: dict[tuple[str, PairModel], list[PennedPage]] = {}
    for each in (each for each in pages if not each.is_simulated):
        kin.setdefault((each.source, each.model), []).append(each.page)
    for each in pages:
        donors = [other for other in kin.get((each.source, each.model), ()) if other.main_pen != each.page.main_pen]
        share = ADDITIONS / sum(len(own) for (source, _), own in kin.items() if source == each.source)
        count = 0 if each.is_simulated else min(10, int(np.ceil(share)))
        for number, page in enumerate(variants(each.page, donors, count, rng)):
            if not is_reliable(page.page, page.page.layout.words).any():
                continue
            boundaries = find_boundaries(page.page, spread)
            if (chosen := page.truth(boundaries) == (number > 0)).any():
                (evidence,) = compare([(page.page, boundaries)], each.model)
                names, inputs = list(evidence.inputs), np.stack(list(evidence.inputs.values()), 1)
                in_line = chosen & (boundaries.kind != LINK)
                chosen = in_line if number and in_line.any() else chosen
                bags.append(Bag(inputs[chosen], number > 0, each.source, each.number, each.is_simulated))
    return names, bags


def fit_bags(names: list[str], bags: Sequence[Bag], spread: np.ndarray, start: Decision | None = None) -> Decision:
    """The threshold and the recall come from scores that were made without the page itself."""
    centre = np.array([LN_10 * start.weights.get(name, 0) if start else 0 for name in names])
    scores = np.zeros(len(bags))
    for fold in range(FOLDS):
        weights, bias = _fit(names, [bag for bag in bags if bag.page % FOLDS != fold], centre)
        own = [at for at, bag in enumerate(bags) if bag.page % FOLDS == fold]
        scores[own] = [(bags[at].inputs @ weights).max() + bias for at in own]
    shares, (weights, bias) = _shares(bags), _fit(names, bags, centre)
    is_altered, is_real = np.array([(bag.is_altered, not bag.is_simulated) for bag in bags]).T
    clean = is_real & ~is_altered
    threshold = _threshold(scores[clean], shares[clean], scores[is_altered])
    return Decision(
        dict(zip(names, (weights / LN_10).round(5).tolist(), strict=True)),
        round(float(bias - threshold) / LN_10, 5),
        spread.tolist(),
        len({bag.page for bag in bags}),
        FALSE_ALARMS,
        round(float(np.average(scores[is_altered] > threshold, weights=shares[is_altered])), 4),
    )


def _threshold(scores: np.ndarray, shares: np.ndarray, altered: np.ndarray) -> float:
    """Where `FALSE_ALARMS` of the pages in one pen pass, by an exponential tail.

    Pages are only mostly in one pen, and a few in two would move any high quantile far. So the tail is fitted as a
    mixture, by expectation maximisation, whose other part falls off as the ``altered`` pages' scores do.
    """
    start = np.quantile(scores, 1 - TAIL, weights=shares, method="inverted_cdf")
    excess, weights = scores[scores >= start] - start, shares[scores >= start]
    wide = (altered[altered > start] - start).mean() if (altered > start).any() else np.inf
    is_clean = np.full(len(excess), 0.9)
    for _ in range(100):
        share = max(np.average(is_clean, weights=weights), 1 - MOST_MISLABELLED / TAIL)
        scale = max(np.average(excess, weights=weights * is_clean), 1e-6)
        clean, other = share / scale * np.exp(-excess / scale), (1 - share) / wide * np.exp(-excess / wide)
        is_clean = clean / (clean + other + 1e-300)
    return float(start + scale * np.log(TAIL * share / FALSE_ALARMS))


def _shares(bags: Sequence[Bag]) -> np.ndarray:
    """Each source's clean pages weigh the same in all, as do its altered ones, and its simulated clean ones."""
    kinds = [f"{bag.source} {bag.is_altered} {bag.is_simulated}" for bag in bags]
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    return 1 / counts[kind] / len({bag.source for bag in bags})


def _fit(names: list[str], bags: Sequence[Bag], centre: np.ndarray) -> tuple[np.ndarray, float]:
    """Logistic regression on each bag's highest score, in natural-log odds."""
    inputs, sizes = np.concatenate([bag.inputs for bag in bags]), np.array([len(bag.inputs) for bag in bags])
    mean, scale = inputs.mean(0), inputs.std(0).clip(0.05)
    inputs, starts, owner = (inputs - mean) / scale, sizes.cumsum() - sizes, np.repeat(np.arange(len(bags)), sizes)
    is_altered = np.array([bag.is_altered for bag in bags])
    shares = _shares(bags) * np.where(is_altered, 1, CLEAN_WEIGHT / 2)
    sign, noise = np.where(is_altered, 1, -1), np.take(LABEL_NOISE, is_altered)

    def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
        scores, away = inputs @ line[:-1] + line[-1], line[:-1] - centre * scale
        highest = np.maximum.reduceat(scores, starts)
        powers = np.exp(SHARPNESS * (scores - highest[owner]))
        totals = np.add.reduceat(powers, starts)
        right = expit(sign * (highest + np.log(totals) / SHARPNESS))
        likelihood = noise + (1 - noise) * right
        slopes = (-shares * sign * (1 - noise) * right * (1 - right) / likelihood / totals)[owner] * powers
        gradient = np.append(slopes @ inputs + 2 * PENALTY * away, slopes.sum())
        return -shares @ np.log(likelihood) + PENALTY * away @ away, gradient

    bounds: list[tuple[float | None, float | None]] = [
        (None, None) if name in FREE else (None, 0) if name in AGAINST else (0, None) for name in names
    ]
    for at, name in enumerate(names):
        if name == "boundaries":
            bounds[at] = (PER_DECADE * LN_10 * scale[at],) * 2
        elif name in AT_MOST:
            bounds[at] = (None, AT_MOST[name] * LN_10 * scale[at])
    first = np.array([0.3 * (name.startswith(("hue", "model"))) for name in names] + [-4])
    line = minimize(cost, first, jac=True, method="L-BFGS-B", bounds=[*bounds, (None, None)]).x
    return line[:-1] / scale, float(line[-1] - line[:-1] @ (mean / scale))

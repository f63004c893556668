"""The evidence at each boundary: how its two sides differ, and how the words around them take sides.

Every difference is measured against the page's own noise, so that one decision serves all captures and weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inkml.features.ink_profile import HUE, ink_profile
from inkml.models.pair_model import PairModel
from inkml.scans.boundaries import CUT, Boundaries, halves_of
from inkml.scans.context import paper_inputs, writing_inputs
from inkml.scans.describe import Description, weigh_pairs
from inkml.scans.sides import Sides, take_sides
from inkml.scans.spread import chance_of_one_ink, variance_factor, whitening_of
from inkml.writing.layout import span_sums

# Between neighbours in one ink, on pages like those that a model was calibrated on: log10 LR, and its deviation.
USUAL_LEVEL, USUAL_DEVIATION = -1.2, 0.8
USUAL_PAIRS = 12  # the weight of those two
MOST_DEVIATIONS, DEVIATIONS_A_DECADE = 10, 2


@dataclass(frozen=True)
class Evidence:
    page: Description
    boundaries: Boundaries
    log10_lr: np.ndarray  # [spans, spans]: the pair model's, less what the page's noise explains
    distance: np.ndarray  # [spans, spans]: by that and the profile together
    pairs: np.ndarray  # as the boundaries', with the minor side first: the one that fewer words are like
    inputs: dict[str, np.ndarray]  # of the decision, each [boundaries]


def compare(pages: Sequence[tuple[Description, Boundaries]], model: PairModel) -> list[Evidence]:
    ratios = weigh_pairs([page for page, _ in pages], [own.spans for _, own in pages], model)
    return [_evidence(*page, own) for page, own in zip(pages, ratios, strict=True)]


def _evidence(page: Description, boundaries: Boundaries, log10_lr: np.ndarray) -> Evidence:
    profile = ink_profile(span_sums(page.colour, boundaries.spans))
    white, factor = profile @ whitening_of(boundaries.spread), variance_factor(span_sums(page.ink, boundaries.spans))
    norms = np.square(white).sum(1)
    squares = (norms[:, None] + norms - 2 * white @ white.T).clip(0) / (factor[:, None] + factor)
    deviations = _in_page_deviations(log10_lr, squares, boundaries)
    log10_lr = USUAL_LEVEL + USUAL_DEVIATION * deviations
    distance = 0.5 * log10_lr + 1.5 * np.log10(1 + squares)
    np.fill_diagonal(distance, 0)

    sides = take_sides(page, boundaries, distance, factor)
    hues = _profile_inputs(page, boundaries, sides, white, factor)
    model = (sides.against(deviations, 0) + sides.against(deviations, 1)) / 2
    inputs = {
        **hues,
        # A model also takes a change of focus or light for a change of pen, so the hue must bear it out.
        "model": np.minimum(model, DEVIATIONS_A_DECADE * hues["hue_pair"]),
        **writing_inputs(page, boundaries, sides, factor),
        **paper_inputs(page, boundaries, sides),
    }
    return Evidence(page, boundaries, log10_lr, distance, sides.pairs, inputs)


def _in_page_deviations(log10_lr: np.ndarray, squares: np.ndarray, boundaries: Boundaries) -> np.ndarray:
    """On an unfamiliar capture a model finds every two words to differ somewhat. The neighbours whose profiles
    agree show by how much, so a page of alternating inks does not pass for a noisy one.
    """
    near = boundaries.pairs[boundaries.kind != CUT].T
    weights, values = chance_of_one_ink(squares[*near]), log10_lr[*near]
    level = (weights @ values + USUAL_PAIRS * USUAL_LEVEL) / (weights.sum() + USUAL_PAIRS)
    variance = (weights @ (values - level) ** 2 + USUAL_PAIRS * USUAL_DEVIATION**2) / (weights.sum() + USUAL_PAIRS)
    deviations = (log10_lr - max(level, USUAL_LEVEL)) / max(np.sqrt(variance), USUAL_DEVIATION)
    return deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def _profile_inputs(
    page: Description, boundaries: Boundaries, sides: Sides, white: np.ndarray, factor: np.ndarray
) -> dict[str, np.ndarray]:
    """Each is log10 of one plus a Mahalanobis square."""
    (minor, major), means = sides.pairs.T, sides.mean(white)
    step, variance = white[minor] - means[:, 1], factor[minor] + 1 / sides.support[:, 1]
    # A blot, a pale tail or a speck of print is in one half of a word, and another pen in both.
    halves = halves_of(page, boundaries.spans[minor])
    halves = np.where(np.diff(halves) > 0, halves, boundaries.spans[minor].repeat(2, 0))  # a lone piece is both
    steps = ink_profile(span_sums(page.colour, halves)) @ whitening_of(boundaries.spread) - means[:, 1].repeat(2, 0)
    along = np.vecdot(steps, step.repeat(2, 0)).reshape(-1, 2).min(1).clip(0)
    squares = {
        "hue_pair": np.square(white[minor] - white[major])[:, HUE].sum(1) / (factor[minor] + factor[major]),
        "hue_minor": np.square(step[:, HUE]).sum(1) / variance,
        "hue_sides": np.square(means[:, 0] - means[:, 1])[:, HUE].sum(1),
        "weaker_half": along**2 / np.square(step).sum(1).clip(1e-9) / factor[minor],
    }
    return {name: np.log10(1 + values) for name, values in squares.items()}

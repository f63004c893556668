"""The evidence at each boundary: how its two sides differ, and how the words around them take sides.

Every difference is measured against the page's own noise, so that one decision serves all captures and weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inkml.features.ink_profile import HUE, ink_profile
from inkml.models.pair_model import PairModel
from inkml.scans.boundaries import CUT, LINK, Boundaries, centres_of, relative_heights
from inkml.scans.describe import Description, weigh_pairs
from inkml.scans.spread import chance_of_one_ink, variance_factor, whitening_of
from inkml.writing.layout import PROBABILITY, SIZE, span_sums

WITNESSES = 16  # the words nearest to a boundary; further off, light and focus have drifted
SOFTNESS = 0.3  # of a witness's choice of side, as a distance
# Between neighbours in one ink, on pages like those that a model was calibrated on: log10 LR, and its deviation.
USUAL_LEVEL, USUAL_DEVIATION = -1.2, 0.8
USUAL_PAIRS = 12  # the weight of those two
MOST_DEVIATIONS = 10
FEWEST_BOUNDARIES = 40  # a shorter page has fewer chances of a false alarm, but knows its noise less well
SMOOTH_PAPER = 0.015  # a roughness that does not matter


@dataclass(frozen=True)
class Evidence:
    page: Description
    boundaries: Boundaries
    log10_lr: np.ndarray  # [spans, spans]: the pair model's, less what the page's noise explains
    distance: np.ndarray  # [spans, spans]: by that and the profile together
    pairs: np.ndarray  # as the boundaries', with the minor side first: the one that fewer words are like
    inputs: dict[str, np.ndarray]  # of the decision, each [boundaries]


class _Sides(NamedTuple):
    """``[boundaries, 2, 1 + witnesses]``: each side's own span and then the witnesses, with their weights in it."""

    members: np.ndarray
    weights: np.ndarray

    @property
    def pairs(self) -> np.ndarray:
        return self.members[..., 0]

    @property
    def support(self) -> np.ndarray:
        return self.weights.sum(-1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Of ``[spans, D]`` values over each side."""
        return np.einsum("bsk,bskd->bsd", self.weights / self.support[..., None], values[self.members])

    def against(self, matrix: np.ndarray, side: int) -> np.ndarray:
        """The mean of ``matrix`` between one side's own span and all of the other side."""
        values = matrix[self.members[:, side, :1], self.members[:, 1 - side]]
        return np.average(values, 1, self.weights[:, 1 - side]) if len(values) else np.zeros(0)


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

    sides = _take_sides(page, boundaries, distance, factor)
    inputs = {
        **_profile_inputs(page, boundaries, sides, white, factor),
        "model_pair": deviations[*sides.pairs.T],
        "model_minor": sides.against(deviations, 0),
        "model_major": sides.against(deviations, 1),
        **_context_inputs(page, boundaries, sides, factor),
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


def _take_sides(page: Description, boundaries: Boundaries, distance: np.ndarray, factor: np.ndarray) -> _Sides:
    """A witness joins the side that it is nearer to, unless it is further from that than the sides are apart."""
    layout, pairs, centres = page.layout, boundaries.pairs, centres_of(page, boundaries.spans)
    words = np.flatnonzero(boundaries.is_reliable[: len(layout.line)])
    along, across = (np.subtract.outer(each[pairs].mean(1), each[words]) for each in centres.T)
    away = (along / 2) ** 2 + across**2
    away[(layout.word[boundaries.spans[pairs, 0]][:, :, None] == words).any(1)] = np.inf
    nearest = np.argsort(away, 1, kind="stable")[:, :WITNESSES]
    witnesses = np.stack([words[nearest]] * 2, 1)
    to_sides = distance[pairs[..., None], witnesses]

    def is_under(limit: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((limit - to_sides) / (2 * SOFTNESS))

    joins = is_under(to_sides[:, ::-1]) * is_under(distance[*pairs.T][:, None, None])
    joins *= np.isfinite(np.take_along_axis(away, nearest, 1))[:, None]
    members = np.concatenate([pairs[..., None], witnesses], -1)
    weights = np.concatenate([np.ones((*pairs.shape, 1)), joins], -1) / factor[members]
    order = weights.sum(-1).argsort(1, kind="stable")[..., None]
    return _Sides(*(np.take_along_axis(each, order, 1) for each in (members, weights)))


def _profile_inputs(
    page: Description, boundaries: Boundaries, sides: _Sides, white: np.ndarray, factor: np.ndarray
) -> dict[str, np.ndarray]:
    """Each is log10 of one plus a Mahalanobis square."""
    (minor, major), means = sides.pairs.T, sides.mean(white)
    step, variance = white[minor] - means[:, 1], factor[minor] + 1 / sides.support[:, 1]
    # A blot, a pale tail or a speck of print is in one half of a word, and another pen in both.
    first, stop = boundaries.spans[minor].T
    halves = np.stack([first, (first + stop + 1) // 2, (first + stop) // 2, stop], 1).reshape(-1, 2)
    steps = ink_profile(span_sums(page.colour, halves)) @ whitening_of(boundaries.spread) - means[:, 1].repeat(2, 0)
    along = np.vecdot(steps, step.repeat(2, 0)).reshape(-1, 2).min(1).clip(0)
    squares = {
        "hue_pair": np.square(white[minor] - white[major])[:, HUE].sum(1) / (factor[minor] + factor[major]),
        "hue_minor": np.square(step[:, HUE]).sum(1) / variance,
        "hue_sides": np.square(means[:, 0] - means[:, 1])[:, HUE].sum(1),
        "weaker_half": along**2 / np.square(step).sum(1).clip(1e-9) / factor[minor],
    }
    return {name: np.log10(1 + values) for name, values in squares.items()}


def _context_inputs(
    page: Description, boundaries: Boundaries, sides: _Sides, factor: np.ndarray
) -> dict[str, np.ndarray]:
    """What else makes one ink look like two."""
    layout, spans, pairs = page.layout, boundaries.spans, sides.pairs
    moments, paper = (
        span_sums(layout.moments, spans),
        np.log(page.paper[layout.word[spans[:, 0]]] + (0, 0, 0, SMOOTH_PAPER)),
    )
    around = paper[pairs] - np.median(paper[sides.members[:, 0]], 1, keepdims=True)
    size = moments[:, SIZE].clip(1)
    doubt = np.log10(1.1 - moments[:, PROBABILITY] / size)
    lengths = np.diff(layout.extents_of(spans).reshape(-1, 2, 2), axis=1)[:, 0].max(1)
    crowding = np.log(size / lengths)  # striking out adds ink all along a word
    support = np.log10(sides.support * factor[pairs])
    return {
        "boundaries": np.full(len(pairs), np.log10(max(FEWEST_BOUNDARIES, len(pairs)))),
        "is_cut": boundaries.kind == CUT,
        "is_link": boundaries.kind == LINK,
        "minor_support": support[:, 0],
        "major_support": support[:, 1],
        "pieces": np.log10(np.diff(spans)[pairs, 0].min(1)),
        "height": np.log10(relative_heights(page, spans)[pairs].min(1).clip(0.3, 1)),
        "finder_doubt": (doubt[pairs].max(1) - np.median(doubt[boundaries.is_reliable])).clip(0),
        "paper_step": np.abs(paper[pairs[:, 0], :3] - paper[pairs[:, 1], :3]).max(1).clip(max=0.5),
        "paper_tint": np.sqrt((np.ptp(around[..., :3], axis=-1).max(1) - 0.02).clip(0, 0.25)),
        "paper_roughness": (around[..., 3].max(1) - 0.15).clip(0, 1),
        "crowded": (crowding[pairs].max(1) - np.median(crowding[sides.members[:, 0]], 1) - 0.2).clip(0, 1),
    }

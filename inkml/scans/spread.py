"""How much one ink varies on a page, measured by the page itself."""

import numpy as np

from inkml.features.ink_profile import HUE, PROFILE, ink_profile

FEW_PIXELS = 1000  # of ink, at which sampling doubles a word's variance
VIVID = np.array([0.18, 0.27])  # the chromaticities of a blue ballpoint, to which most pages are near
PRIOR_STEPS = 12.0  # the weight of other pages' spread
# Mahalanobis squares past which a step is taken for a change of ink.
LONGEST_STEP, LONGEST_HUE_STEP = 4.0 * PROFILE, 3.0 * HUE.stop
# Between two ordinary pens of one colour, from red to green and from yellow to blue: medians over the cheques' pens.
ORDINARY_STEPS = np.array([[0.013, 0, 0.029, 0], [0, 0.022, 0, 0.029]])


def variance_factor(ink: np.ndarray) -> np.ndarray:
    return 1 + FEW_PIXELS / ink.clip(1)


def steps_between(colour: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Differences in profile, scaled to one word's spread, from ``[pairs, 2, K]`` sums and ``[pairs, 2]`` pixels."""
    return np.diff(ink_profile(colour), axis=1)[:, 0] / np.sqrt(variance_factor(ink).sum(1, keepdims=True))


def page_spread(within_words: np.ndarray, between_words: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The covariance of one ink's profile, from steps between the halves of words and between neighbours.

    Steps leave out the slow drift of light and focus. Halves come first, since they show the noise even where
    every other word is in another ink; they then say which neighbours can be in one ink.
    """
    scale = np.median(np.append(_hue_squares(within_words, prior) / HUE.stop, [1.0] * 2))
    spread = _updated(prior, within_words, _alike_in_hue(within_words, max(1.0, scale) * prior))
    return _updated(spread, between_words, _alike_in_hue(between_words, spread))


def _hue_squares(steps: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return squared_lengths(steps[:, HUE], spread[HUE, HUE])


def _alike_in_hue(steps: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Strict, or several additions in a close pen would pass for the page's noise."""
    return np.exp(-np.square(_hue_squares(steps, spread) / LONGEST_HUE_STEP))


def _updated(prior: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ((steps.T * weights) @ steps + PRIOR_STEPS * prior) / (weights.sum() + PRIOR_STEPS)


def chance_of_one_ink(squares: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(squares / LONGEST_STEP))


def with_noise(spread: np.ndarray, noise: float) -> np.ndarray:
    """With what `check_capture` found. A hue is a difference of channels, so it has about twice a channel's noise."""
    return spread + np.diag((2 * noise) ** 2 * (np.arange(PROFILE) < HUE.stop))


def _vividness(profile: np.ndarray) -> float:
    return max(1.0, np.hypot(*profile[:2] / VIVID))


def for_ink(spread: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """A vivid ink's hue varies in proportion to its distance from grey."""
    scale = np.where(np.arange(PROFILE) < HUE.stop, _vividness(profile), 1)
    return spread * np.outer(scale, scale)


def usual_spread(steps: np.ndarray) -> np.ndarray:
    """The covariance of many pages' steps, less those that are changes of ink."""
    spread = np.cov(steps.T) + 1e-8 * np.eye(PROFILE)
    for _ in range(8):
        spread = _updated(spread, steps, chance_of_one_ink(squared_lengths(steps, spread)))
    return spread


def visibility(spread: np.ndarray, profile: np.ndarray) -> float:
    """The Mahalanobis square between two words in ordinary pens of one colour, were they on this page."""
    squares = _hue_squares(_vividness(profile) * ORDINARY_STEPS, spread)
    return float(squares.sum() / (2 * variance_factor(np.array(1500))))


def whitening_of(spread: np.ndarray) -> np.ndarray:
    """Triangular, so that the first whitened numbers depend on the hue alone."""
    return np.linalg.inv(np.linalg.cholesky(spread)).T


def squared_lengths(steps: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.square(steps @ whitening_of(spread)).sum(-1)

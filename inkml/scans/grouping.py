"""From the evidence on every pair of words to inks, and from inks to a page's verdict."""

import math

import numpy as np

from inkml.records import NO_EVIDENCE, Scores
from inkml.writing.ink_groups import strongest

START_GROUPS = 24
REQUIRED = 1.45  # log10 LR that parts two groups on a page of ten words
REQUIRED_IN_LINE = 1.05  # and what their words in one line must show by themselves
PAGE_GROWTH = 1.25  # a little over what exact likelihood ratios would need
CORROBORATION, MOST_CORROBORATING = 0.4, 8


def _support(log10_lr: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``[groups, groups]`` log10 LRs. Pairs that share a word are far from independent, so more add only a little."""
    member = np.eye(groups.max() + 1)[groups] * weights[:, None]
    sizes = member.sum(0)
    mean = member.T @ log10_lr @ member / np.outer(sizes, sizes)
    smaller = np.minimum.outer(sizes, sizes).clip(max=MOST_CORROBORATING)
    return np.where(mean > 0, mean * smaller**CORROBORATION, mean)


def _within_lines(
    log10_lr: np.ndarray, groups: np.ndarray, weights: np.ndarray, lines: np.ndarray, evidence: np.ndarray
) -> float:
    """The strongest ``evidence`` between two groups that meet in a line, as far as their words there bear it out."""
    best = NO_EVIDENCE
    for own in (np.flatnonzero(lines == line) for line in np.unique(lines)):
        present, local = np.unique(groups[own], return_inverse=True)
        here = _support(log10_lr[np.ix_(own, own)], local, weights[own]) - REQUIRED_IN_LINE
        best = np.minimum(here, evidence[np.ix_(present, present)])[np.triu_indices(len(present), 1)].max(initial=best)
    return float(best)


def _fits_its_group(log10_lr: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A scrap that is like nothing else, but too small to stand alone, does not put its group's ink into its line."""
    fellows = (groups[:, None] == groups) * weights * (1 - np.eye(len(groups)))
    return (weights == 1) | ((log10_lr * fellows).sum(1) <= REQUIRED * fellows.sum(1))


def group_words(log10_lr: np.ndarray, lines: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Scores]:
    """Each word's ink, from ``[words, words]`` evidence. The number of inks is not assumed.

    ``weights`` are 1 for a word, and less for a fragment.
    """
    groups = np.arange(len(lines))
    if len(lines) > START_GROUPS:
        from scipy.cluster.hierarchy import fcluster, linkage

        distances = log10_lr[np.triu_indices(len(lines), 1)]
        groups = fcluster(linkage(distances - distances.min(), "average"), START_GROUPS, "maxclust")
    # The longer the page, the odder its oddest word: an LR over t arises by chance at most once in t.
    required = REQUIRED + PAGE_GROWTH * math.log10(max(1, weights.sum() / 10))
    near_misses = np.full(2, NO_EVIDENCE)
    while True:
        groups = np.unique(groups, return_inverse=True)[1]
        evidence = _support(log10_lr, groups, weights) - required
        np.fill_diagonal(evidence, np.inf)
        a, b = np.unravel_index(evidence.argmin(), evidence.shape)
        if evidence[a, b] > 0:
            fits = _fits_its_group(log10_lr, groups, weights)
            within = _within_lines(log10_lr[np.ix_(fits, fits)], groups[fits], weights[fits], lines[fits], evidence)
            between = strongest(evidence, groups[fits], lines[fits])[1]
            return groups, Scores.of(*np.maximum(near_misses, (within, between)).tolist())
        merged = np.isin(groups, (a, b))
        two = np.full((2, 2), evidence[a, b])
        near_misses = np.maximum(near_misses, strongest(two, (groups[merged] == a).astype(int), lines[merged]))
        groups[groups == a] = b

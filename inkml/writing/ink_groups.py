"""Groups of writing in one ink, and the lines in which they meet."""

import numpy as np

from inkml.records import NO_EVIDENCE


def strongest(evidence: np.ndarray, groups: np.ndarray, lines: np.ndarray) -> tuple[float, float]:
    """The largest ``evidence[a, b]`` among groups that meet in a line, and among groups in different lines."""
    present = np.zeros((len(evidence), lines.max(initial=0) + 1), int)
    present[groups, lines] = 1
    shared, spans, other = present @ present.T, present.sum(1), ~np.eye(len(evidence), dtype=bool)
    within, between = other & (shared > 0), other & (np.outer(spans, spans) > shared)
    return float(evidence[within].max(initial=NO_EVIDENCE)), float(evidence[between].max(initial=NO_EVIDENCE))


def by_size(groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each group, its rank by amount of ink: the main ink is 0."""
    return (-np.bincount(groups, weights)).argsort(kind="stable").argsort()

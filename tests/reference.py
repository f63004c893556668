"""The papers' formulas in plain float64 loops, sharing no code with inkml."""

import numpy as np
from scipy.spatial.distance import cdist


def neighbours(x, k):
    d = cdist(x, x)
    k = min(k, len(x) - 1)
    return d, [sorted((j for j in range(len(x)) if j != i), key=lambda j: (d[i, j], j))[:k] for i in range(len(x))]


def lof(x, k):
    d, near = neighbours(x, k)
    radius = [d[p, row[-1]] for p, row in enumerate(near)]
    lrd = np.array([1 / np.mean([max(d[p, o], radius[o]) for o in row]) for p, row in enumerate(near)])
    return np.array([lrd[row].mean() / lrd[p] for p, row in enumerate(near)])


def cof(x, k):
    d, near = neighbours(x, k)
    chaining = np.zeros(len(x))
    for p, row in enumerate(near):
        tree, rest, n = [p], list(row), len(row)
        for i in range(1, n + 1):
            gaps = d[np.ix_(tree, rest)].min(0)
            chaining[p] += 2 * (n - i + 1) / (n * (n + 1)) * gaps.min()
            tree.append(rest.pop(gaps.argmin()))
    return np.array([chaining[p] / chaining[row].mean() for p, row in enumerate(near)])


def inflo(x, k):
    d, near = neighbours(x, k)
    density = np.array([1 / d[p, row[-1]] for p, row in enumerate(near)])
    spaces = [set(row) for row in near]
    for q, row in enumerate(near):
        for p in row:
            spaces[p].add(q)
    return np.array([density[list(space)].mean() / density[p] for p, space in enumerate(spaces)])


def p2p(x, labels):
    d = cdist(x[labels == 0], x[labels == 1])
    return (d.min(0).sum() + d.min(1).sum()) / len(x)


def word_statistics(pixels):
    """Dansena eq. 1-7 for [N, 3] ink pixels, as [3 channels, 5 statistics]."""
    rows = []
    for w in pixels.astype(np.float64).T:
        n = len(w)
        mean = w.sum() / n
        variance = ((w - mean) ** 2).sum() / (n - 1)
        z = (w - mean) / np.sqrt(variance)
        rows.append([mean, variance, (z**3).sum() / n, (z**4).sum() / n - 3, np.abs(w - mean).sum() / n])
    return np.array(rows)

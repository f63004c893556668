"""How the words around a boundary take sides."""

from typing import NamedTuple

import numpy as np

from inkml.scans.boundaries import Boundaries, centres_of
from inkml.scans.describe import Description

WITNESSES = 16  # the words nearest to a boundary; further off, light and focus have drifted
SOFTNESS = 0.3  # of a witness's choice of side, as a distance


class Sides(NamedTuple):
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


def take_sides(page: Description, boundaries: Boundaries, distance: np.ndarray, factor: np.ndarray) -> Sides:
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
    return Sides(*(np.take_along_axis(each, order, 1) for each in (members, weights)))

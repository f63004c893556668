"""How much of a page's handwriting was examined, by a second opinion that never hears the finder.

Each connected mark is described by its shape, by how well it lines up with its neighbours, and by its likeness to the
writing that was examined. A network of a few hundred weights (scripts/fit_coverage.py) says whether a hand made it.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from safetensors.numpy import load_file
from scipy.spatial import KDTree

from inkml.models.weights import shipped_path
from inkml.records import Box
from inkml.writing.blobs import FEWEST_PIXELS, extents, rows_and_columns, weighted_median, without_rules

SMALLEST_MARK = 14  # pixels
FAINTEST_SHARE = 0.35  # of the examined writing's depth; fainter marks are show-through or pattern
NEIGHBOURS = 6
LIKELY = 0.7  # log odds of handwriting, on a page with no print
NEAR = np.ones((5, 5), np.uint8)


class Coverage(NamedTuple):
    examined: float
    unexamined: list[Box]


class Marks(NamedTuple):
    places: np.ndarray  # of their pixels, in the flattened map
    owner: np.ndarray  # the mark at each place
    corners: np.ndarray  # [marks, 4]
    width: np.ndarray  # of the stroke
    features: np.ndarray  # [marks, F]


def describe_marks(marks: np.ndarray, darkness: np.ndarray, examined: np.ndarray) -> Marks | None:
    """For ``[h, w]`` maps, with darkness in bytes. No feature changes when the page is mirrored or turned."""
    faintest = FAINTEST_SHARE * np.quantile(darkness[examined], 0.9)
    mask = without_rules((marks & (darkness > int(faintest))).view(np.uint8))
    # What touches examined writing, such as a line of microprint, is cut loose and judged by itself.
    mask &= (cv2.dilate(examined.view(np.uint8), NEAR) == 0) | examined
    mask[[0, -1]] = mask[:, [0, -1]] = 0
    places, columns = np.flatnonzero(mask.view(bool)), mask.shape[1]
    owner = cv2.connectedComponents(mask)[1].ravel()[places].astype(int)
    is_large = np.bincount(owner) >= SMALLEST_MARK
    if not is_large.any():
        return None
    places, owner = places[kept := is_large[owner]], (is_large.cumsum() - 1)[owner[kept]]
    size, (y, x) = np.bincount(owner), rows_and_columns(places, columns)
    (left, right), (top, bottom) = extents(x, owner), extents(y, owner)

    steps = (1, -1, columns, -columns)
    depth, east, west, south, north = (darkness.ravel()[places + step].astype(np.float32) for step in (0, *steps))
    outline = 4 * size - np.bincount(owner, sum(mask.ravel()[places + step] for step in steps))
    # Type has stems and bars, so its edges face in four directions. A hand's face in all.
    edge = (east - west) + 1j * (south - north)
    strength = np.abs(edge) + 1e-3
    twice = edge * edge / strength
    four_times = twice * twice / strength
    total = np.bincount(owner, strength)
    straight, square = (
        np.hypot(np.bincount(owner, e.real), np.bincount(owner, e.imag)) / total for e in (twice, four_times)
    )
    level = np.bincount(owner, four_times.real) / total
    mean = np.bincount(owner, depth) / size
    spread = np.sqrt((np.bincount(owner, depth * depth) / size - mean**2).clip(0)) / mean

    sides, width = np.stack([right - left, bottom - top], 1), 2.5 * size / outline
    scales = np.log(np.stack([width, sides.min(1), sides.max(1), outline, mean, total / size], 1))
    known = np.bincount(owner, examined.ravel()[places]) + 1e-9 * size
    likeness = scales - [weighted_median(each, known) for each in scales.T]
    shape = np.stack([straight, square, level, spread, size / sides.prod(1)], 1)
    own = np.hstack([scales[:, :4], likeness, shape])
    corners = np.stack([left, top, right, bottom], 1)
    return Marks(places, owner, corners, width, np.hstack([own, _among_neighbours(corners, own)]).astype(np.float32))


def _among_neighbours(corners: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The neighbours' mean features, and how often they share a baseline or a height, as type does."""
    centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    distance, other = KDTree(centres).query(centres, range(2, NEIGHBOURS + 2))
    other, size = other.clip(max=len(own) - 1), np.sqrt(sides.prod(1))
    weight = 1 / (1 + (distance / (3 * size[:, None])) ** 2)
    total = weight.sum(1, keepdims=True) + 0.1
    offset = np.abs(corners[other] - corners[:, None])
    lined_up = [offset.min(2) == 0, np.maximum(offset[..., :2], offset[..., 2:]).min(2) <= 1]
    unlike = np.abs(own[other][..., [0, 1, 2, 8]] - own[:, None, [0, 1, 2, 8]])
    values = np.concatenate([own[other][..., 4:] - own[:, None, 4:], unlike, np.stack(lined_up, 2)], 2)
    return np.hstack([np.einsum("nk,nkf->nf", weight, values) / total, total / NEIGHBOURS])


@cache
def _weights() -> dict[str, np.ndarray]:
    return load_file(shipped_path("coverage"))


def log_odds(features: np.ndarray) -> np.ndarray:
    """Of each mark's being handwriting."""
    layers = _weights()
    hidden = (features @ layers["hidden.weight"].T + layers["hidden.bias"]).clip(0)
    return hidden @ layers["output.weight"][0] + layers["output.bias"]


def coverage(
    marks: np.ndarray, darkness: np.ndarray, examined: np.ndarray, listed: np.ndarray, shrink: int = 1
) -> Coverage:
    """The share of the likely handwriting among ``marks`` that lies in ``examined``, by length of stroke.

    The boxes, enlarged by ``shrink``, are the rest of it, apart from what is ``listed`` as a region already.
    """
    examined = examined & marks
    if not examined.any():
        return Coverage(0.0, [])
    found = describe_marks(marks, darkness, examined)
    if found is None:
        return Coverage(1.0, [])
    size = np.bincount(found.owner)
    seen, has_region = (np.bincount(found.owner, each.ravel()[found.places]) > size / 2 for each in (examined, listed))
    odds, length = log_odds(found.features), size / found.width
    # The more print there is, the more of it passes for handwriting by chance.
    printed = length[~seen & (odds < 0)].sum() / max(1, length[seen].sum())
    missed = ~seen & (odds > LIKELY + np.log1p(printed))
    if not missed.any():
        return Coverage(1.0, [])
    boxes = _joined(found.corners[missed & ~has_region], size[missed & ~has_region])
    share = length[seen].sum() / length[seen | missed].sum()
    return Coverage(round(float(share), 4), [Box(*each) for each in (shrink * boxes).tolist()])


def _joined(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The boxes of marks that nearly touch, as the letters of a word do, and that are more than a speck together."""
    if not len(corners):
        return corners
    gap = int(np.median((corners[:, 2:] - corners[:, :2]).min(1))) // 3
    coarse = np.hstack([corners[:, :2] - gap, corners[:, 2:] + gap]).clip(0) // 2
    painted = np.zeros(coarse.max(0)[:1:-1] + 1, np.uint8)
    for x0, y0, x1, y1 in coarse.tolist():
        painted[y0 : y1 + 1, x0 : x1 + 1] = 1
    word = cv2.connectedComponents(painted)[1][coarse[:, 1], coarse[:, 0]].astype(int) - 1
    low, high = zip(*(extents(each, word) for each in corners.T), strict=True)
    return np.stack([low[0], low[1], high[2] - 1, high[3] - 1], 1)[np.bincount(word, sizes) >= 2 * FEWEST_PIXELS]

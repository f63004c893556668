"""Luo et al.'s window, slid along one line of writing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkml import ops
from inkml.ops.windows import Score
from inkml.settings import PaperMethod, Settings, Sliding, Thresholds

SCORES_OF: dict[PaperMethod, tuple[Score, ...]] = {
    "schwarz": ("schwarz",),
    "p2p": ("p2p",),
    "p2p_lof": ("p2p", "lof"),
    "p2p_cof": ("p2p", "cof"),
    "p2p_inflo": ("p2p", "inflo"),
}


class Ranges(NamedTuple):
    """Window ``w`` starts at column ``left[w]`` and holds pixels ``starts[w]:stops[w]``."""

    left: Tensor
    starts: Tensor
    stops: Tensor


def slide(columns: Tensor, page_width: int, window: Sliding) -> Ranges:
    """Windows across the page, over pixels whose ``columns`` are sorted."""
    left = torch.arange(0, max(0, page_width - window.width) + 1, window.stride, device=columns.device)
    return Ranges(left, torch.searchsorted(columns, left), torch.searchsorted(columns, left + window.width))


def inks_in(ranges: Ranges, labels: Tensor) -> Tensor:
    """How many different labels each window holds; -1 does not count."""
    running = functional.pad(functional.one_hot(labels + 1)[:, 1:].cumsum(0), (0, 0, 1, 0))
    return (running[ranges.stops] > running[ranges.starts]).sum(1)


def score_windows(spectra: Tensor, ranges: Ranges, names: tuple[Score, ...], settings: Settings) -> dict[str, Tensor]:
    """`ops.window_scores` on spectra of unit length."""
    knn, window = settings.knn, settings.window
    points = functional.normalize(spectra, dim=1)
    return ops.window_scores(
        points, ranges.starts, ranges.stops, names, knn.k, window.reduce, window.ends, window.restarts, knn.backend
    )


def over_threshold(scores: dict[str, Tensor], method: PaperMethod, thresholds: Thresholds) -> Tensor:
    """The largest of the method's scores over its threshold. More than 1 means two inks."""
    return torch.stack([scores[name] / getattr(thresholds, name) for name in SCORES_OF[method]]).amax(0)

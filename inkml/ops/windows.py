"""Scores of many windows over one sequence of points."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from inkml.ops import clustering, criteria, outliers
from inkml.ops.devices import upload
from inkml.ops.distances import INDEX_MASK
from inkml.ops.neighbours import WORTH_COMPILING, check_backend, check_k
from inkml.ops.pointsets import Array, PointSets, as_tensor, block_elements, sets_per_chunk
from inkml.ops.window_ranks import RankedBlocks
from inkml.ops.window_runs import MAX_POINTS, Blocks, Run, batches_of, runs_of
from inkml.settings import END_POINTS, NEIGHBOURS, Backend, Reduction

Score = Literal["p2p", "schwarz", "lof", "cof", "inflo"]
# How far a run's union may outgrow its shortest window, and the most windows that it holds.
CLUSTERED_RUNS, RANKED_RUNS, LISTED_RUNS = (2.0, 256), (1.5, 64), (1.4, 24)
MIN_COVER = 2  # on a CPU, sharing pays once a point lies in this many windows of a run
STAGE_ELEMENTS = 1 << 21  # windows times their runs' points, whose labels are held together
BAND_POINTS = 1 << 14  # whose candidates are held together


def window_scores(
    points: Array,
    starts: Array | Sequence[int],
    stops: Array | Sequence[int],
    scores: Sequence[Score] = ("p2p", "lof", "cof", "inflo"),
    k: int = NEIGHBOURS,
    reduce: Reduction = "max",
    ends: int = END_POINTS,
    restarts: int = 1,
    backend: Backend = "auto",
) -> dict[str, Tensor]:
    """Score each window ``points[starts[w]:stops[w]]`` as if it stood alone, sharing work where windows overlap.

    Args:
        points: ``[N, D]``.
        starts, stops: ``[W]``, in any order.
        scores: ``p2p`` is `p2p_distance`. ``schwarz`` is the weight below which `schwarz` finds two clusters.
            Both are 0 for an empty window. ``lof``, ``cof`` and ``inflo`` are reduced over the window's points,
            and are 1 for an empty window.
        reduce: ``max`` takes the largest score; ``ends`` the largest among the first and last ``ends`` points;
            ``first`` and ``last`` look at one end only.
        backend: ``torch`` shares work in fixed-shape tensor steps, which ``auto`` picks on a GPU; ``numba`` in
            compiled loops, which it picks on a CPU. The others search each window separately.

    Returns:
        ``{name: [W]}``, without gradients.

    >>> window_scores(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), [0, 1], [3, 4], ("lof",), k=1)
    {'lof': tensor([1., 7.])}
    """
    check_k(k)
    check_backend(backend)
    points = as_tensor(points).detach()
    if points.ndim != 2:
        raise ValueError(f"expected points of shape [N, D], got {list(points.shape)}")
    if unknown := set(scores) - set(get_args(Score)):
        raise ValueError(f"expected scores among {get_args(Score)}, got {sorted(unknown)}")
    if reduce not in get_args(Reduction) or ends < 1:
        raise ValueError(f"expected reduce among {get_args(Reduction)} and ends >= 1, got {reduce!r} and {ends}")
    first, last = (
        torch.as_tensor(as_tensor(each) if isinstance(each, np.ndarray) else each).cpu().long()
        for each in (starts, stops)
    )
    if first.ndim != 1 or first.shape != last.shape:
        raise ValueError(f"expected starts and stops of shape [W], got {list(first.shape)} and {list(last.shape)}")
    if ((first < 0) | (last < first) | (last > len(points))).any():
        raise ValueError(f"expected 0 <= start <= stop <= {len(points)} for every window")

    # Windows that slide over a gap between words hold the same points.
    codes, repeats = (first * (len(points) + 1) + last).unique(return_inverse=True)
    first, last = codes // (len(points) + 1), codes % (len(points) + 1)
    scorer = _Scorer(PointSets.of(points), scores, k, reduce, ends, restarts, backend)
    results = scorer.score(first.numpy(), last.numpy()).index_select(1, upload(repeats, scorer.points.device))
    return dict(zip(scores, results.to(points.device), strict=True))


@dataclass
class _Scorer:
    """Each way of scoring takes distinct, sorted windows, and gives ``[scores, windows]``."""

    sets: PointSets
    names: Sequence[Score]
    k: int
    reduce: Reduction
    ends: int
    restarts: int
    backend: Backend

    def __post_init__(self) -> None:
        self.points, self.dtype = self.sets.points[0], self.sets.dtype
        self.outliers = [name for name in self.names if name in outliers.NAMES]
        self.clusters = len(self.outliers) < len(self.names)

    def _results(self, count: int) -> Tensor:
        """As for empty windows."""
        results = self.points.new_empty(len(self.names), count, dtype=self.dtype)
        for row, name in zip(results, self.names, strict=True):
            row.fill_(name in outliers.NAMES)
        return results

    def _record(self, results: Tensor, windows: Tensor, found: dict[str, Tensor]) -> None:
        for row, name in zip(results, self.names, strict=True):
            if name in found:
                row.index_copy_(0, windows, found[name].to(self.dtype))

    def score(self, starts: np.ndarray, stops: np.ndarray) -> Tensor:
        results = self._results(len(starts))
        with torch.inference_mode():
            for way, windows in self._routes(starts, stops):
                if len(windows):
                    found = way(starts[windows], stops[windows])
                    results.index_copy_(1, upload(torch.from_numpy(windows), results.device), found)
        return results

    def _routes(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[Callable[..., Tensor], np.ndarray]]:
        sizes, backend = stops - starts, self.backend
        if backend == "auto" and not self.points.is_cpu:
            backend = "torch"
        is_compiled = backend == "numba" or (backend == "auto" and sizes @ sizes >= WORTH_COMPILING)
        may_share = backend == "torch" or (is_compiled and self.points.is_cpu and len(self.points) <= INDEX_MASK)
        shared = np.flatnonzero((sizes > 0) & (sizes <= MAX_POINTS) & may_share)
        if backend == "auto":
            runs = list(runs_of(starts[shared], stops[shared], *CLUSTERED_RUNS))
            pays = [sizes[shared[run.first : run.last]].sum() >= MIN_COVER * run.size for run in runs]
            shared = shared[np.repeat(np.array(pays, bool), [run.windows for run in runs])] if runs else shared
        yield self._score_alone, np.setdiff1d(np.flatnonzero(sizes), shared, assume_unique=True)
        stage = max(STAGE_ELEMENTS, block_elements(self.points.device)) // (2 * sizes[shared].max(initial=1))
        cuts = np.diff(np.arange(len(shared)) // stage)
        if backend != "torch":
            cuts |= np.diff(starts[shared] // BAND_POINTS)
        for windows in np.split(shared, np.flatnonzero(cuts) + 1):
            yield self._score_ranked if backend == "torch" else self._score_in_band, windows

    def _cluster(self, points: Tensor, subsets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """2-means labels, one row a window, and Schwarz's weight if it is wanted."""
        draws, found = clustering.draw_starts(self.restarts, 2, None), {}
        two = clustering.cluster_subsets(points, subsets, draws)
        if "schwarz" in self.names:
            one = clustering.cluster_subsets(points, subsets, draws[:1, :1])
            gain = criteria.mean_distance_to_centre(points, one) - criteria.mean_distance_to_centre(points, two)
            penalty = criteria.schwarz_penalty(subsets.sum(-1), points.shape[-1])
            found["schwarz"] = (gain / penalty).where(penalty > 0, 0).flatten()
        return two.labels.flatten(0, 1), found

    def _cluster_runs(self, starts: np.ndarray, stops: np.ndarray, runs: list[Run], results: Tensor) -> Tensor:
        """``[windows, U]`` labels, each row from the beginning of its run."""
        labels = self.points.new_full((len(starts), max(run.size for run in runs)), -1, dtype=torch.int8)
        arrays, dimensions = 8 * self.restarts, self.points.shape[1]  # k-means keeps about 8 values a window and point
        budget = 6 * block_elements(labels.device)
        for batch in batches_of(runs, lambda windows, size: (arrays * windows + dimensions) * size, budget):
            blocks = Blocks.of(self.points, starts, stops, batch)
            own, found = self._cluster(blocks.points, blocks.mask)
            labels[:, : own.shape[1]].index_copy_(0, blocks.numbers, own.to(labels.dtype))
            self._record(results, blocks.numbers, found)
        return labels

    def _outlier_scores(self, graph: outliers.Graph, chaining: Callable[[outliers.Graph], Tensor]) -> dict[str, Tensor]:
        return {name: self._reduced(outliers.score_of(name, graph, chaining), graph.mask) for name in self.outliers}

    def _score_ranked(self, starts: np.ndarray, stops: np.ndarray) -> Tensor:
        results, runs = self._results(len(starts)), list(runs_of(starts, stops, *RANKED_RUNS))
        labels = self._cluster_runs(starts, stops, runs, results) if self.clusters else None
        if not self.outliers and "p2p" not in self.names:
            return results
        for batch in batches_of(
            runs, lambda windows, size: (size + windows * self.k) * size, block_elements(results.device)
        ):
            blocks = Blocks.of(self.points, starts, stops, batch)
            ranked, found = RankedBlocks(blocks, self.k, self.dtype), {}
            if self.outliers:
                found = self._outlier_scores(ranked.graph("inflo" in self.names), ranked.chaining)
            if labels is not None and "p2p" in self.names:
                own = labels[:, : len(blocks.places)].index_select(0, blocks.numbers)
                found["p2p"] = ranked.p2p(own.view_as(blocks.mask))
            self._record(results, blocks.numbers, found)
        return results

    def _score_in_band(self, starts: np.ndarray, stops: np.ndarray) -> Tensor:
        from inkml.ops.window_band import Band

        results, runs = self._results(len(starts)), list(runs_of(starts, stops, *CLUSTERED_RUNS))
        labels = self._cluster_runs(starts, stops, runs, results) if self.clusters else None
        if not self.outliers and "p2p" not in self.names:
            return results
        begin, origins = starts[0], np.repeat([run.begin for run in runs], [run.windows for run in runs])
        band = Band(self.points[begin : stops.max()], starts - begin, stops - begin, self.k, self.dtype)
        p2p = band.measure(bool(self.outliers), labels if "p2p" in self.names else None, origins - begin)
        self._record(results, torch.arange(len(starts)), {} if p2p is None else {"p2p": p2p})
        for run in runs_of(band.starts, band.stops, *LISTED_RUNS) if self.outliers else ():
            found = self._outlier_scores(band.graph(run, "inflo" in self.names), partial(band.chaining, run))
            self._record(results, torch.arange(run.first, run.last), found)
        return results

    def _score_alone(self, starts: np.ndarray, stops: np.ndarray) -> Tensor:
        """In padded batches, longest first."""
        results, pending, device = self._results(len(starts)), np.argsort(starts - stops), self.points.device
        while len(pending):
            longest = int(stops[pending[0]] - starts[pending[0]])
            some, pending = np.split(pending, [sets_per_chunk(longest, max(self.k, self.points.shape[1]), device)])
            windows, first, last = upload(torch.from_numpy(np.stack([some, starts[some], stops[some]])), device)
            rows = first[:, None] + torch.arange(longest, device=device)
            mask = rows < last[:, None]
            sets = PointSets.of(self.points.index_select(0, (rows * mask).flatten()).unflatten(0, mask.shape), mask)
            sets = replace(sets, dtype=self.dtype)
            found: dict[str, Tensor] = {}
            if self.clusters:
                labels, found = self._cluster(sets.points, mask[:, None])
            if "p2p" in self.names:
                found["p2p"] = criteria.p2p_of_sets(sets, labels)
            if self.outliers:
                scores = outliers.scores_of_sets(sets, self.outliers, self.k, self.backend)
                found |= {name: self._reduced(each, mask) for name, each in zip(self.outliers, scores, strict=True)}
            self._record(results, windows, found)
        return results

    def _reduced(self, scores: Tensor, mask: Tensor) -> Tensor:
        if self.reduce != "max":
            position = mask.cumsum(1)
            first, last = position <= self.ends, position > position[:, -1:] - self.ends
            scores = scores * {"first": first, "last": last, "ends": first | last}[self.reduce]
        return scores.amax(1)

"""Scores of many windows over one sequence of points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, get_args

import torch
from torch import Tensor

from inkml.ops import clustering, criteria, outliers
from inkml.ops.devices import is_synchronous, upload
from inkml.ops.neighbours import check_k
from inkml.ops.pointsets import PointSets, sets_per_chunk
from inkml.ops.window_block import MAX_POINTS, WindowBlock, extend_distances
from inkml.settings import END_POINTS, NEIGHBOURS, Backend, Reduction

Score = Literal["p2p", "schwarz", "lof", "cof", "inflo"]
CLUSTERING_SPAN = 2.0
# Neighbour lists are kept for each window and point of a block, so blocks stay narrow unless they have few windows.
SHARING_SPAN, FEW_WINDOWS = 1.25, 12
MIN_COVER = 3  # sharing pays once a point lies in this many windows of a run


def window_scores(
    points: Tensor,
    starts: Tensor | Sequence[int],
    stops: Tensor | Sequence[int],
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
        backend: all but ``auto`` and ``torch`` search each window separately, as any back end does on a GPU.

    Returns:
        ``{name: [W]}``.

    >>> window_scores(torch.tensor([[0.0], [1.0], [2.0], [9.0]]), [0, 1], [3, 4], ("lof",), k=1)
    {'lof': tensor([1., 7.])}
    """
    check_k(k)
    if points.ndim != 2:
        raise ValueError(f"expected points of shape [N, D], got {list(points.shape)}")
    if unknown := set(scores) - set(get_args(Score)):
        raise ValueError(f"expected scores among {get_args(Score)}, got {sorted(unknown)}")
    if reduce not in get_args(Reduction) or ends < 1:
        raise ValueError(f"expected reduce among {get_args(Reduction)} and ends >= 1, got {reduce!r} and {ends}")
    first, last = (torch.as_tensor(each, dtype=torch.int64).cpu() for each in (starts, stops))
    if first.ndim != 1 or first.shape != last.shape:
        raise ValueError(f"expected starts and stops of shape [W], got {list(first.shape)} and {list(last.shape)}")
    if ((first < 0) | (last < first) | (last > len(points))).any():
        raise ValueError(f"expected 0 <= start <= stop <= {len(points)} for every window")

    # Windows that slide over a gap between words hold the same points.
    codes, repeats = (first * (len(points) + 1) + last).unique(return_inverse=True)
    first, last = codes // (len(points) + 1), codes % (len(points) + 1)
    scan = _Scan(PointSets.of(points), first, last, scores, k, reduce, ends, restarts, backend)
    scan.run()
    return {name: values[repeats.to(values.device)].to(points.device) for name, values in scan.results.items()}


class _Scan:
    """Routes distinct, sorted windows to shared blocks or, where little overlaps, to padded batches."""

    def __init__(
        self,
        sets: PointSets,
        starts: Tensor,
        stops: Tensor,
        scores: Sequence[Score],
        k: int,
        reduce: Reduction,
        ends: int,
        restarts: int,
        backend: Backend,
    ) -> None:
        self.points, self.dtype = sets.points[0], sets.dtype
        self.bounds = list(zip(starts.tolist(), stops.tolist(), strict=True))
        self.starts, self.stops = starts.to(self.points.device), stops.to(self.points.device)
        self.k, self.reduce, self.ends, self.restarts, self.backend = k, reduce, ends, restarts, backend
        # Ranking neighbours needs every digit of a distance; P2P only averages them.
        self.ranks = any(name in outliers.FORMULAS for name in scores)
        self.squared = self.points.new_empty(0, 0, dtype=torch.float64 if self.ranks else self.dtype)
        self.squared_start = 0
        self.results: dict[str, Tensor] = {
            name: self.points.new_full((len(starts),), name in outliers.FORMULAS, dtype=self.dtype) for name in scores
        }

    @torch.inference_mode()
    def run(self) -> None:
        filled = [w for w, (start, stop) in enumerate(self.bounds) if stop > start]
        alone = []
        # A shared block is many small steps that depend on its values, which would leave a GPU waiting.
        may_share = self.backend in ("auto", "torch") and is_synchronous(self.points.device)
        for run, span in self._runs(filled, CLUSTERING_SPAN, 256):
            size = span.stop - span.start
            cover = sum(self.bounds[w][1] - self.bounds[w][0] for w in run) / size
            if cover < MIN_COVER or size > MAX_POINTS or not may_share:
                alone += run
            else:
                self._score_run(run, span)
        alone.sort(key=lambda w: self.bounds[w][0] - self.bounds[w][1])
        while alone:
            longest = self.bounds[alone[0]][1] - self.bounds[alone[0]][0]
            step = sets_per_chunk(longest, max(self.k, self.points.shape[1]), self.points.device)
            self._score_alone(upload(torch.tensor(alone[:step]), self.points.device), longest)
            del alone[:step]

    def _runs(self, windows: list[int], growth: float, most: int) -> Iterator[tuple[list[int], slice]]:
        """Consecutive windows whose union is at most ``growth`` times the shortest of them."""
        run: list[int] = []
        begin = end = shortest = 0
        for w in windows:
            start, stop = self.bounds[w]
            allowed = growth if len(run) >= FEW_WINDOWS else CLUSTERING_SPAN
            limit = min(MAX_POINTS, allowed * min(shortest, stop - start) + 32)
            if run and (len(run) == most or max(end, stop) - begin > limit):
                yield run, slice(begin, end)
                run = []
            if not run:
                begin, end, shortest = start, stop, stop - start
            run.append(w)
            end, shortest = max(end, stop), min(shortest, stop - start)
        if run:
            yield run, slice(begin, end)

    def _mask(self, run: list[int], span: slice) -> Tensor:
        own = torch.arange(span.start, span.stop, dtype=torch.int32, device=self.points.device)
        starts, stops = torch.tensor([self.bounds[w] for w in run], dtype=own.dtype, device=own.device).T[..., None]
        return (own >= starts) & (own < stops)

    def _distances(self, span: slice) -> Tensor:
        """Spans come in order, so most of each matrix is left over from the one before."""
        dropped = span.start - self.squared_start
        self.squared = extend_distances(self.squared[dropped:, dropped:], self.points[span])
        self.squared_start = span.start
        return self.squared

    def _cluster(self, run: list[int] | Tensor, points: Tensor, subsets: Tensor) -> Tensor:
        """2-means labels, one row a window; records Schwarz's weight on the way."""
        draws = clustering.draw_starts(self.restarts, 2, None)
        two = clustering.cluster_subsets(points, subsets, draws)
        if "schwarz" in self.results:
            one = clustering.cluster_subsets(points, subsets, draws[:1, :1])
            gain = criteria.mean_distance_to_centre(points, one) - criteria.mean_distance_to_centre(points, two)
            penalty = criteria.schwarz_penalty(subsets.sum(-1), points.shape[-1])
            self.results["schwarz"][run] = (gain / penalty).where(penalty > 0, 0).flatten().to(self.dtype)
        return two.labels.flatten(0, 1)

    def _score_run(self, run: list[int], span: slice) -> None:
        mask = self._mask(run, span)
        if self.results.keys() - outliers.FORMULAS.keys():
            labels = self._cluster(run, PointSets.of(self.points[span]).points, mask[None])
        if self.results.keys() <= {"schwarz"}:
            return
        done = 0
        for part, inner in self._runs(run, SHARING_SPAN, 48) if self.ranks else [(run, span)]:
            place = (slice(done, done + len(part)), slice(inner.start - span.start, inner.stop - span.start))
            block = WindowBlock(self._distances(inner), mask[place].contiguous(), self.k, self.dtype)
            if "p2p" in self.results:
                self.results["p2p"][part] = block.p2p(labels[place])
            if "lof" in self.results:
                self._record("lof", part, outliers.lof_from_graph(block.graph), block.mask)
            if "cof" in self.results:
                self._record("cof", part, outliers.cof_from_graph(block.graph, block.chaining()), block.mask)
            if "inflo" in self.results:
                self._record("inflo", part, outliers.inflo_from_graph(block.graph), block.mask)
            done += len(part)

    def _score_alone(self, windows: Tensor, longest: int) -> None:
        rows = self.starts[windows, None] + torch.arange(longest, device=self.points.device)
        mask = rows < self.stops[windows, None]
        sets = PointSets.of(self.points.index_select(0, (rows * mask).flatten()).unflatten(0, mask.shape), mask)
        sets = replace(sets, dtype=self.dtype)
        if self.results.keys() - outliers.FORMULAS.keys():
            labels = self._cluster(windows, sets.points, mask[:, None])
        if "p2p" in self.results:
            self.results["p2p"][windows] = criteria.p2p_of_sets(sets, labels).to(self.dtype)
        if names := [name for name in self.results if name in outliers.FORMULAS]:
            for name, scores in zip(names, outliers.scores_of_sets(sets, names, self.k, self.backend), strict=True):
                self._record(name, windows, scores, mask)

    def _record(self, name: str, windows: list[int] | Tensor, scores: Tensor, mask: Tensor) -> None:
        if self.reduce != "max":
            position = mask.cumsum(1)
            first, last = position <= self.ends, position > position[:, -1:] - self.ends
            scores = scores * {"first": first, "last": last, "ends": first | last}[self.reduce]
        self.results[name][windows] = scores.amax(1).to(self.dtype)

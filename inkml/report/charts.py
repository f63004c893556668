"""What a report's charts show, laid out for the SVG in ``charts.html``."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from inkml.records import NO_EVIDENCE, PageResult, Window

SHOWN_EVIDENCE = 2  # log10; colours end here
ALIKE, NEITHER, DIFFERENT = (84, 39, 136), (247, 247, 247), (179, 88, 6)
LEFT, RIGHT, TOP, BOTTOM = 46, 332, 10, 196  # of the plot, in a view of 340 x 232
MOST_LABELS = 17
MOST_POINTS = 400


class Axis(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def at(self, value: Any) -> Any:
        return np.round(self.start + (value - self.low) / (self.high - self.low or 1) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Up to seven round values, each with its place."""
        span = self.high - self.low or 1
        unit = 10 ** math.floor(math.log10(span / 6))
        step = next(unit * each for each in (1, 2, 5, 10) if span / (unit * each) <= 6)
        values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return [(self.at(value), f"{value:g}") for value in values]


def _points(x: np.ndarray, y: np.ndarray) -> str:
    step = 1 + len(x) // MOST_POINTS
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x[::step], y[::step], strict=True))


def by_ink(result: PageResult) -> list[int]:
    return [at for _, at in sorted((each.ink, at) for at, each in enumerate(result.regions) if each.ink is not None)]


def pair_matrix(result: PageResult) -> np.ndarray:
    """The evidence on each pair of regions, in the order of `by_ink`."""
    assert result.pair_evidence is not None
    matrix = result.pair_evidence[np.ix_(by_ink(result), by_ink(result))]
    np.fill_diagonal(matrix, np.nan)
    return matrix


def pair_picture(result: PageResult) -> np.ndarray:
    matrix = pair_matrix(result)
    stops = (-SHOWN_EVIDENCE, 0, SHOWN_EVIDENCE)
    channels = [np.interp(matrix, stops, levels) for levels in zip(ALIKE, NEITHER, DIFFERENT, strict=True)]
    return np.nan_to_num(np.stack(channels, 2), nan=200).astype(np.uint8)


def pair_labels(result: PageResult) -> list[tuple[float, int]]:
    """Each labelled region, after its place as a share of the chart's side."""
    order = by_ink(result)
    return [((place + 0.5) / len(order), at) for place, at in enumerate(order)][:: 1 + (len(order) - 1) // MOST_LABELS]


def region_scores(result: PageResult) -> dict[str, Any] | None:
    scores = {at: each.score for at, each in enumerate(result.regions) if each.score not in (None, NO_EVIDENCE)}
    if len(scores) < 2:
        return None
    values = np.array(list(scores.values()), float)
    x, y = Axis(0, len(scores), LEFT, RIGHT), Axis(min(values.min(), -0.5), max(values.max(), 0.5), BOTTOM, TOP)
    bars = [(x.at(place + 0.5), y.at(values[place]), at) for place, at in enumerate(scores)]
    labels = [(place, str(at + 1)) for place, _, at in bars][:: 1 + (len(bars) - 1) // MOST_LABELS]
    return {"x": labels, "y": y.ticks(), "zero": y.at(0), "bars": bars, "width": 0.7 * (RIGHT - LEFT) / len(bars)}


def spectra(result: PageResult, best: int | None) -> dict[str, Any]:
    assert result.spectra is not None and result.bands is not None
    order = result.bands.argsort()
    bands, (means, spreads) = result.bands[order], result.spectra[..., order].transpose(1, 0, 2)
    x, y = Axis(bands[0], bands[-1], LEFT, RIGHT), Axis((means - spreads).min(), (means + spreads).max(), BOTTOM, TOP)
    across, around = x.at(bands), x.at(np.r_[bands, bands[::-1]])
    curves = [
        (_points(across, y.at(mean)), _points(around, y.at(np.r_[mean - spread, (mean + spread)[::-1]])))
        for mean, spread in zip(means, spreads, strict=True)
    ]
    marked = None if best is None else x.at(result.bands[best])
    return {"x": x.ticks(), "y": y.ticks(), "curves": curves, "best": marked}


def busiest_line(result: PageResult) -> list[Window]:
    """The windows of the line where most hold two inks."""
    assert result.windows
    mixed = Counter(each.line for each in result.windows if each.inks > 1)
    line = max((each.line for each in result.windows), key=mixed.__getitem__)
    return [each for each in result.windows if each.line == line]


def windows(result: PageResult) -> dict[str, Any]:
    own = busiest_line(result)
    left = np.array([each.box.x0 for each in own])
    x, y = Axis(left.min(), left.max(), LEFT, RIGHT), Axis(0, 1, BOTTOM, TOP)
    scores = {name: np.array([each.scores[name] for each in own]) for name in own[0].scores}
    curves = [
        (name, each.max(), _points(x.at(left), y.at(each / max(each.max(), 1e-12)))) for name, each in scores.items()
    ]
    edges = np.flatnonzero(np.diff([0, *(each.inks > 1 for each in own), 0])).reshape(-1, 2)
    spans = [(x.at(left[first]), x.at(left[last - 1])) for first, last in edges]
    return {"x": x.ticks(), "y": y.ticks(), "curves": curves, "spans": spans}

"""Charts of one page's evidence, for notebooks."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from inkml.records import PageResult
from inkml.report.charts import SHOWN_EVIDENCE, busiest_line, by_ink, pair_matrix
from inkml.report.colours import ink_colour
from inkml.report.overlay import overlay
from inkml.report.wording import headline

Chart = Callable[[Any, PageResult], None]


def draw_pair_evidence(axes: Any, result: PageResult) -> None:
    order, matrix = by_ink(result), pair_matrix(result)
    shown = axes.imshow(matrix, cmap="PuOr_r", vmin=-SHOWN_EVIDENCE, vmax=SHOWN_EVIDENCE, interpolation="nearest")
    ticks = range(0, len(order), 1 + len(order) // 25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [order[at] + 1 for at in ticks], fontsize=8)
        for label, at in zip(axis.get_ticklabels(), ticks, strict=True):
            label.set_color(ink_colour(result.regions[order[at]].ink))
    axes.set(title="Evidence on each pair of regions", xlabel="region, sorted by ink")
    axes.figure.colorbar(shown, ax=axes, extend="both", label="towards different inks (log10)")


def draw_spectra(axes: Any, result: PageResult) -> None:
    assert result.spectra is not None and result.bands is not None
    for ink, (mean, spread) in enumerate(result.spectra):
        axes.plot(result.bands, mean, color=ink_colour(ink), label=f"ink {ink}")
        axes.fill_between(result.bands, mean - spread, mean + spread, color=ink_colour(ink), alpha=0.2, linewidth=0)
    in_nm = result.bands.dtype.kind == "f"
    axes.set(title="Mean spectrum and standard deviation", xlabel="wavelength, nm" if in_nm else "band")
    axes.set_ylabel("reflectance at unit length")
    axes.legend(fontsize=8)


def draw_windows(axes: Any, result: PageResult) -> None:
    windows = busiest_line(result)
    left = [window.box.x0 for window in windows]
    for number, name in enumerate(windows[0].scores):
        values = np.array([window.scores[name] for window in windows])
        axes.plot(
            left,
            values / max(values.max(), 1e-12),
            color=ink_colour(2 + number),
            label=f"{name}, at most {values.max():.3g}",
        )
    axes.fill_between(left, [window.inks > 1 for window in windows], color="0.88", step="mid", label="two or more inks")
    axes.set(
        title=f"Windows along line {windows[0].line}",
        xlabel="first column of the window",
        ylabel="share of the largest value",
    )
    axes.legend(fontsize=8)


def charts_of(result: PageResult) -> list[Chart]:
    present = (result.pair_evidence is not None, result.spectra is not None, bool(result.windows))
    return [chart for chart, has in zip((draw_pair_evidence, draw_spectra, draw_windows), present, strict=True) if has]


def draw_charts(canvas: Any, result: PageResult) -> None:
    charts = charts_of(result)
    for axes, chart in zip(canvas.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        chart(axes, result)


def plot(result: PageResult) -> Figure:
    """The page with its inks outlined, above the evidence. A notebook shows the returned figure."""
    page = overlay(result)
    heights = [min(11.0, 11 * page.shape[0] / page.shape[1]) + 0.5] + [4.0] * bool(charts_of(result))
    figure = _NotebookFigure(figsize=(11, sum(heights)), layout="constrained")
    top, *rest = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    axes = top.subplots()
    axes.imshow(page)
    axes.set_title(headline(result.ink_verdict, [vars(each) for each in result.fields or ()]), parse_math=False)
    axes.set_axis_off()
    for canvas in rest:
        draw_charts(canvas, result)
    return figure


class _NotebookFigure(Figure):
    """Shows itself without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(stream := io.BytesIO(), format="png", dpi=100)
        return stream.getvalue()

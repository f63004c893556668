"""The figures of Luo et al. (2015)."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap

from inkml.cubes.windows import inks_in, score_windows
from inkml.evaluation.outputs import figure
from inkml.evaluation.window_methods import ADAPTIVE, KHAN, Case, Rule, best_threshold, pixel_labels
from inkml.report.colours import INK_COLOURS
from inkml.settings import Settings

CRITERIA = ("Schwarz", "Schwarz, bands", "P2P", "P2P, bands")
COMBINATIONS = ("P2P, bands", "P2P + LOF, bands", "P2P + COF, bands", "P2P + INFLO, bands", KHAN, ADAPTIVE)


def draw_curves(case: Case, rules: dict[str, Rule], path: Path) -> None:
    """Figures 1 and 2: one line's windows, on all bands."""
    pixels, ranges, truth = case.cube.pixels, case.ranges(), case.truth()
    left, (blue, orange, *_) = ranges.left.numpy(), INK_COLOURS
    weight, limit = rules["Schwarz"].thresholds["schwarz"], rules["P2P"].thresholds["p2p"]
    with figure(path, 7, size=(9, 1.25), sharex=True) as (ink, true, schwarz, p2p, inflo, decided, adaptive):
        inks = np.ma.masked_less(pixels.paint(case.cube.inks, -1).numpy(), 0)
        ink.imshow(
            inks, cmap=ListedColormap(INK_COLOURS), vmin=0, vmax=len(INK_COLOURS), aspect="auto", interpolation="none"
        )
        ink.set(title="Labelled inks", yticks=[])
        true.plot(left, 1 + truth, color="black")
        true.set(title="True number of inks in the window", yticks=[1, 2])
        for factor, colour, label in ((0.4, orange, "too small"), (1.6, blue, "too large")):
            schwarz.plot(left, 1 + (case.scores("schwarz") > factor * weight), color=colour, label=f"lambda {label}")
        schwarz.set(title="Schwarz's criterion", yticks=[1, 2])
        p2p.plot(left, case.scores("p2p"), color=blue)
        p2p.axhline(limit, color="grey", linewidth=0.7, label="T")
        p2p.set_title("P2P distance")
        for end, colour in (("first", blue), ("last", orange)):
            settings = Settings(knn=case.config.knn, window=case.config.window.model_copy(update={"reduce": end}))
            scores = score_windows(pixels.spectra, ranges, ("inflo",), settings)["inflo"]
            inflo.plot(left, scores, color=colour, label=f"{end} {settings.window.ends} pixels")
        inflo.set_title("Largest INFLO")
        by_p2p, outlying = rules["P2P"](case), case.scores("inflo")
        either = by_p2p | (outlying > best_threshold(outlying[~by_p2p], truth[~by_p2p])[0])
        decided.plot(left, 1 + either, color=orange, label="with INFLO, at its best threshold here")
        decided.plot(left, 1 + by_p2p, color=blue, label="P2P alone")
        decided.set(title="After thresholds", yticks=[1, 2])
        adaptive.plot(left, inks_in(ranges, pixel_labels(case)[ADAPTIVE]).clamp(min=1), color=blue)
        adaptive.set(title="Adaptive method", yticks=[1, 2], xlabel="first column of the window")
        for axes in (schwarz, p2p, inflo, decided):
            axes.legend(loc="upper right", fontsize=7)


def draw_source(results: dict, folder: Path, name: str) -> None:
    """Figures 3 to 6, and accuracy against the second ink's share."""
    if len(pairs := results["pairs"]) > 1:
        with figure(folder / f"{name}_pairs.png", 2, size=(max(8, 0.4 * len(pairs) + 4), 3.2), sharex=True) as panels:
            for axes, methods in zip(panels, (CRITERIA, COMBINATIONS), strict=True):
                width = 0.8 / len(methods)
                for number, (method, colour) in enumerate(zip(methods, INK_COLOURS, strict=False)):
                    heights = [100 * each[method]["accuracy"] for each in pairs.values()]
                    axes.bar(
                        np.arange(len(pairs)) + (number + 0.5) * width - 0.4, heights, width, color=colour, label=method
                    )
                axes.set_xticks(range(len(pairs)), pairs, rotation=90, parse_math=False)
                axes.set(ylabel="window accuracy, %", ylim=(0, 100))
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    if shares := results["shares"]:
        with figure(folder / f"{name}_shares.png", size=(7, 3.6)) as axes:
            for method, colour in zip(COMBINATIONS, INK_COLOURS, strict=False):
                heights = [100 * each[method]["accuracy"] for each in shares.values()]
                axes.plot([100 * float(share) for share in shares], heights, "o-", color=colour, label=method)
            axes.set(xlabel="share of the second ink, %", ylabel="window accuracy, %")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)

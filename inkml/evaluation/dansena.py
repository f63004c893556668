"""Tables 1 and 2 of Dansena et al. (2017), beside the published figures."""

from itertools import combinations
from pathlib import Path

import numpy as np

from inkml.data.splits import make_folds
from inkml.data.word_set import WordSet
from inkml.evaluation.config import RunConfig
from inkml.evaluation.metrics import mean_with_interval
from inkml.evaluation.outputs import figure, percent, write_table
from inkml.evaluation.pair_errors import write_pairs, write_worst_pairs
from inkml.evaluation.pairs import Scored, score_folds
from inkml.report.colours import INK_COLOURS
from inkml.training.config import GoraiRecipe
from inkml.training.loop import Job
from inkml.training.recipes import fit_models

SPLITS = ("pen_pair", "unseen_pens")
KNOWN = """93.34 95.37 94.02 94.86 94.42 94.80 95.68 93.96 95.33 95.39 95.57 95.50 96.11 95.77 96.75 94.86 94.96 95.19
96.94 96.01 94.89 94.53 93.81 92.90 94.32 93.57 93.32 94.80 94.42 95.66 93.48 94.13 94.12 94.47 94.58 93.65 94.47 93.39
92.62 94.25 95.20 91.86"""
UNKNOWN = """93.85 93.07 93.52 93.65 94.13 93.10 93.29 93.54 93.46 92.95 93.63 92.49 93.10 93.74 92.83 93.56 92.71 93.25
92.69 92.22 93.09 93.61 94.40 93.91 94.11 93.68 94.41 93.73 92.72 93.25 93.74 94.39 93.13 93.97 93.83 93.23 94.23 93.46
93.32 93.52 93.95 94.58"""
PEN_PAIRS = [f"{a}-{b}" for pens in (range(1, 8), range(8, 15)) for a, b in combinations(pens, 2)]
PUBLISHED_TABLE_1 = dict(zip(PEN_PAIRS, zip(KNOWN.split(), UNKNOWN.split(), strict=True), strict=True))
PUBLISHED_TABLE_2 = {"Gorai et al.": ("54.71", "54.8", "54.76"), "MLP": ("93.77", "93.23", "93.50")}


def evaluate(config: RunConfig, words: WordSet, folder: Path) -> dict:
    known, unknown, baseline = {}, {}, {}
    for kind in SPLITS:
        folds = make_folds(words, config.split.model_copy(update={"kind": kind}))
        models = fit_models(Job(words, config, folder / kind), folds)
        known[kind], unknown[kind] = (score_folds(words, folds, models, part) for part in ("validation", "test"))
        matching = Job(words, config.model_copy(update={"model": GoraiRecipe()}), folder / kind)
        baseline[kind] = score_folds(words, folds, fit_models(matching, folds))
        for name, scored in (("pairs", unknown), ("validation_pairs", known), ("gorai_pairs", baseline)):
            write_pairs(folder / kind / f"{name}.csv", scored[kind])

    write_pairs(folder / "pairs.csv", unknown["unseen_pens"])
    write_worst_pairs(folder / "worst_pairs.html", unknown["unseen_pens"], "test")
    write_table(folder, "table1", _table_1(known, unknown))
    write_table(folder, "table2", _table_2({"Gorai et al.": baseline, "MLP": unknown}))
    _draw(unknown, folder / "unknown_pens.png")
    return {
        **unknown["unseen_pens"].summary(),
        "validation": known["unseen_pens"].summary(),
        **{
            kind: {
                "known": known[kind].summary(),
                "unknown": unknown[kind].summary(),
                "gorai": baseline[kind].summary(),
            }
            for kind in SPLITS
        },
    }


def _pooled(scored: Scored) -> str:
    return percent(**mean_with_interval(scored.right, scored.units)) if len(scored.rows) else "-"  # type: ignore[arg-type]


def _table_1(known: dict[str, Scored], unknown: dict[str, Scored]) -> list[dict[str, str]]:
    columns = {
        f"{kind} {name}": part[kind] for kind in SPLITS for name, part in (("known", known), ("unknown", unknown))
    }

    def row(name: str, published: tuple[str, str], cells: dict[str, str]) -> dict[str, str]:
        return {"pens left out": name, "paper known": published[0], "paper unknown": published[1], **cells}

    rows = [
        row(
            name,
            PUBLISHED_TABLE_1.get(name, ("-", "-")),
            {column: percent(scored.right[scored.fold == name].mean()) for column, scored in columns.items()},
        )
        for name in dict.fromkeys(unknown[SPLITS[0]].fold.tolist())
    ]
    return [
        *rows,
        row("all pairs", ("94.60", "93.50"), {column: _pooled(scored) for column, scored in columns.items()}),
    ]


def _table_2(methods: dict[str, dict[str, Scored]]) -> list[dict[str, str]]:
    rows = []
    for method, by_split in methods.items():
        cells = {"published": PUBLISHED_TABLE_2[method]}
        for kind, scored in by_split.items():
            blue, black = (scored.where(np.isin(scored.fold, names)) for names in (PEN_PAIRS[:21], PEN_PAIRS[21:]))
            cells[kind] = (_pooled(black), _pooled(blue), _pooled(scored))
        rows += [
            {"method": method, "split": kind, **dict(zip(("black", "blue", "all"), own, strict=True))}
            for kind, own in cells.items()
        ]
    return rows


def _draw(unknown: dict[str, Scored], path: Path) -> None:
    names = list(dict.fromkeys(unknown[SPLITS[0]].fold.tolist()))
    with figure(path, size=(11, 3.6)) as axes:
        axes.plot(
            names, [float(PUBLISHED_TABLE_1.get(name, ("nan",) * 2)[1]) for name in names], "k_", label="published"
        )
        for (kind, scored), colour in zip(unknown.items(), INK_COLOURS, strict=False):
            axes.plot(
                names, [100 * scored.right[scored.fold == name].mean() for name in names], "o", color=colour, label=kind
            )
        axes.tick_params("x", labelrotation=90)
        axes.set(xlabel="pens left out", ylabel="unknown-pen accuracy, %")
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))

"""``inkml train``, and ``inkml evaluate`` on pairs of words."""

from pathlib import Path
from typing import Any

import numpy as np

from inkml import __version__
from inkml.data.splits import Fold, make_folds
from inkml.data.word_set import WordSet
from inkml.evaluation.config import RunConfig
from inkml.evaluation.outputs import percent, write_table
from inkml.evaluation.pair_checks import ink_over_handwriting, robustness
from inkml.evaluation.pair_errors import write_pairs, write_worst_pairs
from inkml.evaluation.pair_figures import draw_pair_figures, log_embeddings
from inkml.evaluation.pairs import Scored, score_folds
from inkml.models.pair_model import PairModel
from inkml.models.weights import save_model
from inkml.ops.devices import resolve_device
from inkml.settings import SettingsError
from inkml.training.loop import Job
from inkml.training.recipes import fit_models
from inkml.training.targets import make_tensorboard

HEADLINE = ("accuracy", "auc", "cllr")


def train(config: RunConfig, words: WordSet, folder: Path) -> dict:
    """Fit the split's first fold, and export it."""
    folds = make_folds(words, config.split)[:1]
    (model,) = models = fit_models(Job(words, config, folder), folds)
    recipe = config.model.model_dump(mode="json", exclude={"init"})
    model.provenance |= {"inkml": __version__, "seed": config.seed, "model": recipe, "data": words.hashes}
    save_model(model, folder / "model.safetensors")
    results = _report(config, words, folds, models, folder)
    if model.decision and model.provenance.get("decision") == "fitted":
        results.setdefault("validation", {})["page_recall"] = model.decision.recall
    return results


def evaluate(config: RunConfig, words: WordSet, folder: Path) -> dict:
    if config.split.kind == "all":
        raise SettingsError("split=all leaves nothing to test; choose random_pairs, pen_pair or unseen_pens")
    folds = make_folds(words, config.split)
    return _report(config, words, folds, fit_models(Job(words, config, folder, decides=False), folds), folder)


def _report(config: RunConfig, words: WordSet, folds: list[Fold], models: list[PairModel], folder: Path) -> dict:
    models = [model.to(resolve_device(config.device.kind)) for model in models]
    test, validation = (score_folds(words, folds, models, part) for part in ("test", "validation"))
    results = test.summary() if len(test.rows) else {}
    if len(validation.rows):
        results["validation"] = validation.summary()
        write_pairs(folder / "validation_pairs.csv", validation)
    if len(test.rows):
        results |= _breakdown(config, test, folder) | _checks(config, test, folds, models, folder)
    part, shown = ("test", test) if len(test.rows) else ("validation", validation)
    if len(shown.rows):
        write_worst_pairs(folder / "worst_pairs.html", shown, part)
    figure = draw_pair_figures(shown, folder) if len(set(shown.different)) == 2 else None
    if board := make_tensorboard(config, folder, "summary"):
        if figure:
            board.experiment.add_figure("roc_tippett_calibration", figure, close=False)
        log_embeddings(words, models[0], board.experiment)
        parts = {"test": results, "validation": results.get("validation", {})}
        values = {f"{part}/{name}": own[name] for part, own in parts.items() for name in HEADLINE if own.get(name)}
        board.log_hyperparams(_hyperparameters(config), values)
        board.finalize("success")
    return results


def _checks(config: RunConfig, test: Scored, folds: list[Fold], models: list[PairModel], folder: Path) -> dict:
    results, table = {}, folder / "handwriting_pairs.csv"
    if config.split.kind == "unseen_pens" and (check := ink_over_handwriting(test.words, folds, models, table)):
        results["ink_over_handwriting"] = check
    found, columns = robustness(test.words, folds, models, config.checks.degradations)
    write_pairs(folder / "pairs.csv", test, columns)
    if found:
        results["robustness"] = found
        rows = [
            {
                "capture": name,
                "accuracy %": percent(own["value"], own["interval"]),
                "refused %": percent(own["refused"]),
            }
            for name, own in found.items()
        ]
        write_table(folder, "robustness", rows)
    return results


def _breakdown(config: RunConfig, test: Scored, folder: Path) -> dict:
    words, names = test.words, list(dict.fromkeys(test.fold.tolist()))
    by_fold = {name: test.right[test.fold == name] for name in names}
    write_table(
        folder,
        "folds",
        [{"fold": n, "accuracy %": percent(r.mean()), "scored": 2 * len(r)} for n, r in by_fold.items()],
    )
    np.savez_compressed(
        folder / "scores.npz",
        words=words.pairs[test.rows],
        fold=test.fold,
        ln_lr=test.scores,
        bounded_ln_lr=test.bounded,
        different=test.different,
    )
    results: dict = {"folds": {name: float(right.mean()) for name, right in by_fold.items()}}
    development = np.isin(test.fold, config.checks.development_folds)
    if development.any() and not development.all():
        results |= {
            "development_folds": test.where(development).summary(),
            "other_folds": test.where(~development).summary(),
        }
    return results


def _hyperparameters(config: RunConfig) -> dict[str, Any]:
    groups = config.model_dump(mode="json", include={"data", "split", "model", "trainer", "device"})
    flat = {f"{group}.{key}": value for group, values in groups.items() for key, value in values.items()}
    return {"seed": config.seed} | {
        key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()
    }

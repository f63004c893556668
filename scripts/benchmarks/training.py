"""Cases for training, through the Python API and Hydra."""

import json
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from benchmarks.contest import Bench, Case, Contest, Skip
from benchmarks.pages import python
from inkml.data.descriptions import describe_pairs
from inkml.data.splits import Fold, make_folds
from inkml.models.paper_mlp import PaperMLP
from inkml.settings import validated

PAPER_FOLDS, PEER_FOLDS = 420, 20


def _paper_folds(bench: Bench) -> Contest:
    """On a GPU the whole protocol; on a CPU its first 1,500 steps, which take both sides past the early plateau."""
    from inkml.evaluation.pairs import score_folds
    from inkml.training.config import TrainConfig
    from inkml.training.loop import Job
    from inkml.training.recipes import fit_models

    data = (
        {"kind": "idrbt", "path": str(bench.data / "idrbt")} if bench.data else {"kind": "simulated", "documents": 100}
    )
    split = {"kind": "unseen_pens", "validation": "pairs", "inner_folds": 10}
    model = {"kind": "paper_mlp"} | ({} if bench.device.type == "cuda" else {"steps": 1500})
    config = validated(TrainConfig, {"data": data, "model": model, "split": split, "device.kind": str(bench.device)})
    words, steps = config.data.load(), config.model.steps
    described, pairs = describe_pairs(words, PaperMLP)
    # The simulator has fewer pens than the paper, so its folds are repeated.
    repeated = islice(cycle(make_folds(words, config.split)), PAPER_FOLDS)
    folds = [replace(fold, inner=number) for number, fold in enumerate(repeated)]
    sample = slice(0, None, len(folds) // PEER_FOLDS * (1 + steps // 1000))

    def ours(chosen: list[Fold]) -> list:
        with tempfile.TemporaryDirectory() as folder:
            return fit_models(Job(words, config, Path(folder)), chosen)

    def ordered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = torch.cat([pairs[rows], pairs[rows].flip(1)])
        return described.features[both].flatten(1).numpy(), np.tile(words.different[rows], 2)

    def peer(fold: Fold) -> np.ndarray:
        from sklearn.neural_network import MLPClassifier

        (x, y), (test_x, test_y) = ordered(fold.train), ordered(fold.test)
        network = MLPClassifier((17,), "logistic", solver="sgd", alpha=0, batch_size=len(x), learning_rate_init=0.2)
        network.set_params(max_iter=steps, n_iter_no_change=steps, shuffle=False, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            network.fit((x - x.mean(0)) / x.std(0), y)
        return network.predict((test_x - x.mean(0)) / x.std(0)) == test_y

    def check(models: list, right: list[np.ndarray] | None) -> str:
        accuracy = score_folds(words, folds[sample], [each.to(bench.device) for each in models[sample]]).right.mean()
        expected = 0.7 if right is None else np.concatenate(right).mean()
        assert accuracy > expected - 0.05, f"accuracy {accuracy:.1%} against {expected:.1%}"
        return f"{len(folds)} models of {steps} steps; {accuracy:.1%} right" + f", peer {expected:.1%}" * bool(right)

    peers = {"scikit-learn": lambda: [peer(fold) for fold in folds[sample]]} if find_spec("sklearn") else {}
    return Contest(partial(ours, folds), peers, check, len(folds), len(folds[sample]), partial(ours, folds[:1]))


def _hydra(overrides: str, bench: Bench) -> Contest:
    if not find_spec("hydra"):
        raise Skip("no Hydra")

    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            places = (f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}", f"device.kind={bench.device}")
            python("-m", "inkml", *overrides.split(), "data=simulated", *places, threads=bench.threads)
            found = [json.loads(path.read_text()) for path in Path(folder).rglob("metrics.json")]
        return [each.get("validation", each)["auc"] for each in found]

    def check(aucs: list[float], _: None) -> str:
        assert aucs and min(aucs) > 0.6, f"AUC {aucs}"
        return f"AUC {min(aucs):.2f}"

    return Contest(run, {}, check, warm_up=list, in_subprocess=True)


def training_cases() -> Iterator[Case]:
    yield Case("the paper's MLP, all folds", "API", "model", _paper_folds, 2, least_gpu_rate=PAPER_FOLDS / 30)
    yield Case("train the encoder, 300 steps", "Hydra", "run", partial(_hydra, "train model.steps=300"))
    sweep = "evaluate -m model=paper_mlp model.steps=500 split=random_pairs seed=0,1,2"
    yield Case("sweep of three MLPs", "Hydra", "run", partial(_hydra, sweep))

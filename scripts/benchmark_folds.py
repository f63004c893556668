"""Time all folds of the paper's MLP as one stack, beside a loop of scikit-learn's, at equal steps and threads.

python scripts/benchmark_folds.py IDRBT_FOLDER [--steps 200] [--threads 1] [--device cuda]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from inkml.data.descriptions import describe_pairs
from inkml.data.splits import make_folds
from inkml.evaluation.pairs import score_folds
from inkml.models.paper_mlp import PaperMLP
from inkml.settings import validated
from inkml.training.config import TrainConfig
from inkml.training.loop import Job
from inkml.training.recipes import fit_models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--split", default="unseen_pens")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    config = validated(
        TrainConfig,
        {
            "data": {"kind": "idrbt", "path": options.folder},
            "model": {"kind": "paper_mlp", "steps": options.steps},
            "split": {"kind": options.split, "validation": "pairs", "inner_folds": 10},
            "device.kind": options.device,
        },
    )
    words = config.data.load()
    folds, (described, pairs) = make_folds(words, config.split), describe_pairs(words, PaperMLP)

    def ordered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = torch.cat([pairs[rows], pairs[rows].flip(1)])
        return described.features[both].flatten(1).numpy(), np.tile(words.different[rows], 2)

    torch.set_num_threads(options.threads)
    with threadpool_limits(options.threads), tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        models = fit_models(Job(words, config, Path(folder)), folds)
        ours, theirs, right = time.perf_counter() - began, 0.0, []
        for fold in folds:
            (x, y), (test_x, test_y) = ordered(fold.train), ordered(fold.test)
            peer = MLPClassifier((17,), "logistic", solver="sgd", alpha=0, batch_size=len(x), learning_rate_init=0.2)
            peer.set_params(max_iter=options.steps, n_iter_no_change=options.steps, shuffle=False, random_state=0)
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                peer.fit((x - x.mean(0)) / x.std(0), y)
            theirs += time.perf_counter() - began
            right += list(peer.predict((test_x - x.mean(0)) / x.std(0)) == test_y)
    steps = len(folds) * options.steps / 1e3
    print(f"{len(folds)} models, {options.steps} steps, {options.threads} threads")
    print(f"scikit-learn: {theirs / steps:.3f} ms a model and step, accuracy {np.mean(right):.3f}")
    print(f"inkml: {ours / steps:.3f} ms, accuracy {score_folds(words, folds, models).right.mean():.3f}")
    print(f"ratio: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()

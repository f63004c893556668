import csv
import json
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

hydra = pytest.importorskip("hydra")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

import inkml  # noqa: E402
from inkml.cli.hydra_app import register_schemas, typed  # noqa: E402
from inkml.data import cube_set  # noqa: E402
from inkml.data.labelled_pages import LabelledPage, LabelledWord  # noqa: E402
from inkml.data.simulated import simulated_note  # noqa: E402
from inkml.evaluation import luo, pages, window_methods  # noqa: E402
from inkml.evaluation.config import Cubes, RunConfig  # noqa: E402
from inkml.models.weights import shipped_path  # noqa: E402

SMALL = ["data=simulated", "data.documents=20", "model=paper_mlp", "model.steps=60"]
CHOICES = [
    f"{group.name}={option.name.removesuffix('.yaml')}"
    for group in files("inkml.configs").iterdir()
    if group.is_dir() and not group.name.startswith("_")
    for option in group.iterdir()
]


def compose(command, *overrides):
    register_schemas()
    with hydra.initialize_config_module("inkml.configs", version_base="1.3"):
        return typed(hydra.compose(command, list(overrides)), command, sweeping=False)


def ranking(folder):
    return list(csv.DictReader((folder / "ranking.csv").open()))


@pytest.mark.parametrize("choice", sorted(CHOICES))
def test_every_choice_composes_and_changes_something(choice):
    is_default = choice.endswith("=default") or choice in (
        "data=idrbt",
        "device=auto",
        "split=all",
        "logger=tensorboard",
    )
    assert (compose("train", choice) == compose("train")) == is_default


def test_hydra_and_python_share_their_defaults():
    assert compose("train", "split.validation=documents") == RunConfig(split={"validation": "documents"})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.stpes=3", "stpes"),
        ("+model.stpes=3", "no such setting"),
        ("model.steps=many", "steps"),
        ("model=nope", "paper_mlp"),
        ("device.kind=cuda:99", "not available"),
        ("data=words", "data.path"),
    ],
)
def test_mistakes_fail_at_once(run, override, message, tmp_path):
    status, _, errors = run("train", override, f"hydra.run.dir={tmp_path}")
    assert status == 2
    assert message in errors
    assert "Traceback" not in errors


def test_train_logs_and_exports_weights_that_scan_loads(run, samples, tmp_path):
    assert run("train", *SMALL, f"hydra.run.dir={tmp_path}")[0] == 0
    result = inkml.scan(samples / "simulated-scan-one-ink.png", model=tmp_path / "model.safetensors")
    assert result.model["architecture"] == "paper_mlp"
    assert result.score is not None
    assert len(json.loads((tmp_path / "run.json").read_text())["hashes"]["pixels"]) == 64
    curves = EventAccumulator(str(tmp_path / "tensorboard/stack")).Reload()
    assert curves.Scalars("train/loss")[-1].value < curves.Scalars("train/loss")[0].value
    summary = EventAccumulator(str(tmp_path / "tensorboard/summary")).Reload()
    assert summary.Tags()["images"]
    assert summary.PluginTagToContent("hparams")
    assert (tmp_path / "tensorboard/summary/projector_config.pbtxt").exists()

    status, _, errors = run("train", *SMALL, "seed=1", f"hydra.run.dir={tmp_path}")
    assert (status, "other seed" in errors) == (2, True)


def test_training_resumes_after_a_kill(run, tmp_path):
    arguments = ["train", *SMALL[:3], "model.steps=1500", "trainer.steps_per_epoch=100"]
    process = subprocess.Popen([sys.executable, "-m", "inkml", *arguments, f"hydra.run.dir={tmp_path}/a"])
    while not (tmp_path / "a/checkpoints/stack/last.ckpt").exists() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9
    assert [run(*arguments, f"hydra.run.dir={tmp_path}/{name}")[0] for name in "ab"] == [0, 0]
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()


def test_evaluate_pools_all_test_pairs(run, tmp_path):
    assert run("evaluate", *SMALL, "checks.degradations=[grey,jpeg85]", f"hydra.run.dir={tmp_path}")[0] == 0
    results, scores = json.loads((tmp_path / "metrics.json").read_text()), np.load(tmp_path / "scores.npz")
    assert results["pairs"] == 20 * 9 * 8
    assert results["accuracy"] == ((scores["ln_lr"] > 0) == scores["different"]).mean()
    assert {"auc", "cllr"} <= results.keys()
    assert [results["robustness"][name]["refused"] for name in ("grey", "jpeg85")] == [1, 0]


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_grid_survives_a_failed_trial_and_ranks_on_validation(run, launcher, tmp_path):
    status, *_ = run(
        "train", "-m", *SMALL[:3], "model.steps=1,-1,200", f"hydra/launcher={launcher}", f"hydra.sweep.dir={tmp_path}"
    )
    rows = ranking(tmp_path)
    assert status == 0
    assert [row["settings"] for row in rows] == ["model.steps=200", "model.steps=1", "model.steps=-1"]
    assert float(rows[0]["validation cllr"]) == round(
        json.loads((tmp_path / "2/metrics.json").read_text())["validation"]["cllr"], 4
    )
    assert "steps" in rows[2]["problem"]


def test_optuna_search(run, tmp_path):
    space = ["model.learning_rate=tag(log,interval(0.001,0.5))", "model.hidden=0,4,17", "hydra.sweeper.trials=4"]
    assert run("train", "-m", *SMALL, "hydra/sweeper=optuna", *space, f"hydra.sweep.dir={tmp_path}")[0] == 0
    rows = ranking(tmp_path)
    assert len({row["settings"] for row in rows}) == 4
    costs = [float(row["validation cllr"]) for row in rows if not row["problem"]]
    assert costs
    assert costs == sorted(costs)


def test_dansena_tables(run, real_data, tmp_path):
    few = ["model.steps=30", "split.folds=[1-2,8-9]", "split.inner_folds=2"]
    assert run("evaluate", "experiment=dansena2017", *few, f"hydra.run.dir={tmp_path}")[0] == 0
    rows = list(csv.DictReader((tmp_path / "table1.csv").open()))
    assert [(row["pens left out"], row["paper unknown"]) for row in rows] == [
        ("1-2", "93.85"),
        ("8-9", "93.61"),
        ("all pairs", "93.50"),
    ]
    assert len(list(csv.DictReader((tmp_path / "table2.csv").open()))) == 6


def test_pages_experiment(run, real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("inkml.data.finder_tiles.FORMS", 4)
    monkeypatch.setattr("inkml.data.finder_tiles.PRINTED_SCRAPS", 20)
    header, *rows = (real_data / "idrbt/words.csv").read_text().splitlines()
    others = {row.split(",")[0] for row in rows if row.split(",")[5] not in ("1", "2", "5", "8", "9", "13")}
    kept = [f"{real_data}/idrbt/{row}" for row in rows if row.split(",")[0] not in others]
    (tmp_path / "words.csv").write_text("\n".join([header, *kept]))
    data = ["data=words", f"data.path={tmp_path}/words.csv", "trainer.parallel_folds=1"]
    brief = ["finder.steps=61"]
    assert run("train", "experiment=finder", *data, *brief, f"hydra.run.dir={tmp_path}/finder")[0] == 0
    losses = EventAccumulator(str(tmp_path / "finder/tensorboard/finder")).Reload().Scalars("train/loss")
    assert min(loss.value for loss in losses[-3:]) < losses[0].value

    # A useful finder takes minutes to train, so the run resumes from the shipped one.
    (tmp_path / "run").mkdir()
    for half in (0, 1):
        (tmp_path / f"run/finder{half}.safetensors").write_bytes(shipped_path("finder").read_bytes())
    brief = ["model.steps=20", "model.views=1", "split.folds=[1-2]"]
    assert run("evaluate", "experiment=pages", *data, *brief, f"hydra.run.dir={tmp_path}/run")[0] == 0
    figures = json.loads((tmp_path / "run/metrics.json").read_text())["all pages"]
    assert figures["mixed_line, single_ink"]["count"] == 2
    assert figures["words found"]["value"] > 0.8


def test_luo_on_a_users_notes_and_masks(run, inks, tmp_path):
    notes, masks = ["cube,pen,writer"], ["cube,mask,group"]
    for writer in range(2):
        halves = [simulated_note(ink, writer, 0) for ink in (inks[1], inks[3])]
        for pen, (cube, _) in enumerate(halves):
            np.save(tmp_path / f"{pen}{writer}.npy", cube[..., ::8])
            notes.append(f"{pen}{writer}.npy,{pen},{writer}")
        np.save(tmp_path / f"mixed{writer}.npy", np.hstack([halves[0][0][:, :300, ::8], halves[1][0][:, 300:, ::8]]))
        labels = np.hstack([halves[0][1][:, :300], 2 * halves[1][1][:, 300:]])
        Image.fromarray(labels.astype(np.uint8)).save(tmp_path / f"mask{writer}.png")
        masks.append(f"mixed{writer}.npy,mask{writer}.png,{writer}")
    for name, lines in (("notes", notes), ("masks", masks)):
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    for data, table in (("notes", "notes"), ("cubes", "masks")):
        arguments = [f"data={data}", f"data.path={tmp_path}/{table}.csv", "cubes.window.stride=6"]
        assert run("evaluate", *arguments, f"hydra.run.dir={tmp_path}/run-{table}")[0] == 0
        source = json.loads((tmp_path / f"run-{table}/metrics.json").read_text())["sources"][table]
        assert source["methods"]["adaptive"]["accuracy"] > 0.97
        assert source["methods"]["P2P, bands"]["accuracy"] > 0.85
        assert (tmp_path / f"run-{table}/{table}_curves.png").exists()


def test_bands_and_thresholds_are_fitted_on_other_writers(monkeypatch):
    source = luo.Source("", list(cube_set.spliced(cube_set.simulated_notes(0, 3)[:9])))
    monkeypatch.setattr(luo, "fit_rules", lambda cases: {(case.cube.pair, case.cube.group) for case in cases})
    fitted_on = luo._rules_by_group(
        source, [window_methods.Case(cube, Cubes(), torch.device("cpu")) for cube in source.cubes]
    )
    for cube in source.cubes:
        assert {pair for pair, _ in fitted_on(cube)} == {cube.pair}
        assert cube.group not in {group for _, group in fitted_on(cube)}


def test_best_threshold():
    assert window_methods.best_threshold(np.array([1.0, 2, 3, 5, 6]), np.array([0, 0, 0, 1, 1], bool)) == (4, 5)
    assert window_methods.best_threshold(np.array([1.0, 2]), np.array([0, 0], bool)) == (np.inf, 2)


def test_a_pages_threshold_comes_from_other_pens_only():
    def outcome(pen, clean):
        page = LabelledPage(Path(), "", [LabelledWord(None, pen, "", "")], [])
        return pages.PageOutcome(page, {}, {"single_ink": clean, "as_written": 2.0}, [], [])

    first, *_, last = pages.refitted([outcome("a", 5.0), outcome("a", 4.0), outcome("b", 1.0)])
    assert first.flagged == {"single_ink": True, "as_written": True}
    assert last.flagged == {"single_ink": False, "as_written": False}


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_runs_started_in_one_second_get_their_own_folders(command):
    register_schemas()
    with hydra.initialize_config_module("inkml.configs", version_base="1.3"):
        places = [hydra.compose(command, return_hydra_config=True).hydra for _ in range(3)]
    assert len({each.run.dir for each in places}) == len({each.sweep.dir for each in places}) == 3

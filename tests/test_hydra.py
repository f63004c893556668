import base64
import csv
import io
import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import log_loss, roc_auc_score

hydra = pytest.importorskip("hydra")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

import inkml  # noqa: E402
from inkml.cli.hydra_app import register_schemas, typed  # noqa: E402
from inkml.cli.overrides import with_quoted_paths  # noqa: E402
from inkml.data import cube_set  # noqa: E402
from inkml.data.labelled_pages import LabelledPage, LabelledWord  # noqa: E402
from inkml.data.simulated import simulated_note  # noqa: E402
from inkml.evaluation import luo, metrics, pages, pair_errors, window_methods  # noqa: E402
from inkml.evaluation.config import Cubes, RunConfig  # noqa: E402
from inkml.evaluation.pairs import Scored  # noqa: E402
from inkml.models.weights import load_model, shipped_path  # noqa: E402

SMALL = ["data=simulated", "data.documents=20", "model=paper_mlp", "model.steps=60"]
CHOICES = [
    f"{group.name}={option.name.removesuffix('.yaml')}"
    for group in files("inkml.configs").iterdir()
    if group.is_dir() and not group.name.startswith("_")
    for option in group.iterdir()
]


@cache
def compose(command, *overrides):
    register_schemas()
    with hydra.initialize_config_module("inkml.configs", version_base="1.3"):
        return typed(hydra.compose(command, list(overrides)), command, sweeping=False)


def table(path):
    return list(csv.DictReader(path.open(encoding="utf-8")))


def ranking(folder):
    return table(folder / "ranking.csv")


def contents(folder):
    """But for the logs, to which a refusal is added."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"}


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
        ("data=pages", "data.path"),
        ("logger._target_=no.Such", "logger._target_"),
        ("+callbacks.mine._target_=pytorch_lightning.callbacks.EarlyStopping", "monitor"),
        ("+callbacks.mine._target_=fractions.Fraction", "not a pytorch_lightning Callback"),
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

    assert "paper_mlp" in (tmp_path / ".hydra/config.yaml").read_text()
    before = contents(tmp_path)
    status, _, errors = run("train", *SMALL, "seed=1", f"hydra.run.dir={tmp_path}")
    assert (status, "other seed" in errors) == (2, True)
    assert contents(tmp_path) == before


def test_any_logger_and_callbacks(run, tmp_path):
    chosen = ["logger._target_=pytorch_lightning.loggers.CSVLogger", "callbacks=[lr_monitor,best_checkpoint]"]
    folder = tmp_path / "Müller (1)"
    assert run("train", *SMALL, *chosen, f"hydra.run.dir={folder}")[0] == 0
    assert {"train/loss", "validation/loss", "lr-SGD"} <= table(folder / "csv/stack/version_0/metrics.csv")[0].keys()
    assert {path.name for path in (folder / "checkpoints/stack").iterdir()} == {"best.ckpt", "last.ckpt"}
    assert not (folder / "tensorboard").exists()


@pytest.mark.parametrize(
    "name",
    ["Müller", "scans (1)", "[old] 2024", "a,b", "it's", '"x"', "a=b#c", "1e3", "票 据", "${x}", "a\\b", "max(1)"],
)
def test_a_path_is_taken_as_it_is_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert compose("train", *with_quoted_paths(["data=pages", f"data.path={name}"])).data.path == name


def test_lists_and_sweeps_of_paths():
    config = compose("train", *with_quoted_paths(["data=words", "data.path=nö/w.csv", "data.pages=[Müller,scans (1)]"]))
    assert (config.data.path, config.data.pages) == ("nö/w.csv", ("Müller", "scans (1)"))
    swept = ["-m", "data.path=ä.csv,b.csv", "data.pages=[ä],[ä,b]", "seed=range(1,3)", "hydra.sweep.dir=ä/${now:%Y}"]
    assert with_quoted_paths(swept)[1:] == [
        "data.path='ä.csv',b.csv",
        "data.pages=['ä'],['ä',b]",
        "seed=range(1,3)",
        "hydra.sweep.dir='ä/${now:%Y}'",
    ]


def test_training_resumes_after_a_kill(run, tmp_path):
    arguments = ["train", *SMALL[:3], "model.steps=800", "trainer.steps_per_epoch=100"]
    process = subprocess.Popen([sys.executable, "-m", "inkml", *arguments, f"hydra.run.dir={tmp_path}/a"])
    while not (tmp_path / "a/checkpoints/stack/last.ckpt").exists() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9
    assert [run(*arguments, f"hydra.run.dir={tmp_path}/{name}")[0] for name in "ab"] == [0, 0]
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()


def recomputed(rows, column="log10_lr"):
    different, scores = [row["pen_a"] != row["pen_b"] for row in rows], np.array([float(row[column]) for row in rows])
    weights = np.where(different, 1 / sum(different), 1 / (len(rows) - sum(different)))
    return {
        "accuracy": ((scores > 0) == different).mean(),
        "auc": roc_auc_score(different, scores),
        "cllr": log_loss(different, 1 / (1 + 10**-scores), sample_weight=weights) / np.log(2),
        "pairs": 2 * len(rows),
    }


def test_every_figure_follows_from_the_tables_of_pairs(run, simulated_words, tmp_path):
    model = ["model.init=default", "model.steps=0", "split.k=4", "split.max_folds=1", "split.validation=documents"]
    assert run("evaluate", *SMALL[:2], *model, "checks.degradations=[grey]", f"hydra.run.dir={tmp_path}")[0] == 0
    results, rows = json.loads((tmp_path / "metrics.json").read_text()), table(tmp_path / "pairs.csv")
    assert any(row["log10_lr"] != row["unbounded_log10_lr"] for row in rows)
    for reported, own in ((results, rows), (results["validation"], table(tmp_path / "validation_pairs.csv"))):
        assert {name: reported[name] for name in recomputed(own)} == pytest.approx(recomputed(own), abs=1e-5)
    right = np.array([(float(row["log10_lr"]) > 0) == int(row["different"]) for row in rows])
    again = metrics.mean_with_interval(right, np.array([int(row["document"]) for row in rows]))
    assert again["interval"] == results["intervals"]["accuracy"]
    assert results["folds"] == {rows[0]["fold"]: right.mean()}
    grey = results["robustness"]["grey"]
    assert grey["value"] == recomputed(rows, "log10_lr_grey")["accuracy"]
    assert grey["refused"] == np.mean([*{row["group"]: int(row["refused_grey"]) for row in rows}.values()]) == 1
    hands = recomputed(table(tmp_path / "handwriting_pairs.csv"), "unbounded_log10_lr")
    assert results["ink_over_handwriting"]["auc"] == pytest.approx(hands["auc"])

    known = set(zip(simulated_words.document, simulated_words.boxes, simulated_words.pen, strict=True))
    for side in "ab":
        boxes = [tuple(int(row[f"{name}_{side}"]) for name in ("x0", "y0", "x1", "y1")) for row in rows]
        assert {(row[f"image_{side}"], box, row[f"pen_{side}"]) for row, box in zip(rows, boxes, strict=True)} <= known


def test_the_worst_pairs_come_first_and_names_stay_text(simulated_words, tmp_path):
    words = replace(simulated_words, pen=np.char.add("=<b>", simulated_words.pen))
    rows, scores = np.arange(len(words.pairs)), np.where(words.different, 1.0, -1.0)
    mild, worst = np.flatnonzero(~words.different)[[0, -1]]
    scores[[mild, worst]] = 1, 9
    scored = Scored(words, rows, np.full(len(rows), "all"), scores, scores)
    pair_errors.write_worst_pairs(tmp_path / "worst.html", scored, "test")
    pair_errors.write_pairs(tmp_path / "pairs.csv", scored)
    page = (tmp_path / "worst.html").read_text()
    pictures = re.findall(r"base64,([^\"]+)", page)
    assert len(pictures) == 4
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(pictures[0]))), words.crops[words.pairs[worst, 0]])
    assert "pen =&lt;b&gt;" in page
    assert table(tmp_path / "pairs.csv")[0]["pen_a"].startswith("'=<b>")


def test_a_grid_survives_a_failed_trial_ranks_on_validation_and_replaces_no_other(run, tmp_path):
    def sweep(*overrides):
        return run("train", "-m", *SMALL[:3], "logger=none", *overrides, f"hydra.sweep.dir={tmp_path}")

    assert sweep("model.steps=1,-1,200")[0] == 0
    rows, before = ranking(tmp_path), contents(tmp_path)
    assert [row["settings"] for row in rows] == ["model.steps=200", "model.steps=1", "model.steps=-1"]
    assert float(rows[0]["validation cllr"]) == round(
        json.loads((tmp_path / "2/metrics.json").read_text())["validation"]["cllr"], 4
    )
    assert "steps" in rows[2]["problem"]
    for other in (["model.steps=2,-1,200"], ["model.steps=1,-1"], ["model.steps=1,-1,200", "seed=1"]):
        status, _, errors = sweep(*other)
        assert (status, "choose another hydra.sweep.dir" in errors) == (2, True)
        assert contents(tmp_path) == before


def test_a_sweep_ranks_by_any_validation_figure(run, tmp_path, monkeypatch):
    def trial(command, config, folder, on_claim):
        return {"validation": {"page_recall": {"value": config.seed / 10}, "mine": config.seed}}

    monkeypatch.setattr("inkml.evaluation.runs.run", trial)
    for best, choice in (("2", ["metric=page_recall"]), ("0", ["metric=mine", "direction=minimize"])):
        chosen = [f"hydra.sweeper.{each}" for each in choice]
        assert run("train", "-m", "seed=0,1,2", *chosen, f"hydra.sweep.dir={tmp_path}")[0] == 0
        assert ranking(tmp_path)[0]["trial"] == best


def test_a_sweep_of_finders_ranks_by_f1(run, tmp_path, monkeypatch):
    monkeypatch.setattr("inkml.evaluation.runs.run", lambda _, config, *rest: {"held_out": {"f1": config.seed / 10}})
    assert run("train", "-m", "experiment=finder", "seed=0,1", f"hydra.sweep.dir={tmp_path}")[0] == 0
    assert [row["validation f1"] for row in ranking(tmp_path)] == ["0.1", "0.0"]


def test_slurms_launcher_in_its_local_mode(run, tmp_path):
    assert run("train", "-m", *SMALL, "hydra/launcher=submitit_local", f"hydra.sweep.dir={tmp_path}")[0] == 0
    reported = json.loads((tmp_path / "0/metrics.json").read_text())["validation"]["auc"]
    assert float(ranking(tmp_path)[0]["validation auc"]) == round(reported, 4)


def test_two_processes_under_joblib_give_the_result_of_one(run, tmp_path):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    assert (
        run("train", "-m", *SMALL, "device=cpu", "device.count=1,2", *launcher, f"hydra.sweep.dir={tmp_path}")[0] == 0
    )
    one, two = (load_model(tmp_path / f"{trial}/model.safetensors").state_dict() for trial in range(2))
    torch.testing.assert_close(one, two, atol=1e-4, rtol=1e-4)


def test_a_run_of_0_1_is_recognised_and_kept(run, tmp_path):
    trainer = {"precision": "32-true", "steps_per_epoch": 250, "patience": None, "parallel_folds": None}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "inkml": "0.1.0", "seed": 0, "trainer": trainer}))
    before = (tmp_path / "run.json").read_bytes()
    status, _, errors = run("train", *SMALL, f"hydra.run.dir={tmp_path}")
    assert (status, "holds a run" in errors, (tmp_path / "run.json").read_bytes()) == (2, True, before)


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
    assert len(table(tmp_path / "table2.csv")) == 6
    results = json.loads((tmp_path / "metrics.json").read_text())
    for reported, name in ((results, "pairs"), (results["pen_pair"]["gorai"], "pen_pair/gorai_pairs")):
        assert reported["cllr"] == pytest.approx(recomputed(table(tmp_path / f"{name}.csv"))["cllr"], abs=1e-5)


def test_pages_experiment(run, real_data, tmp_path):
    header, *rows = (real_data / "idrbt/words.csv").read_text().splitlines()
    others = {row.split(",")[0] for row in rows if row.split(",")[5] not in ("1", "2", "5", "8", "9", "13")}
    kept = [f"{real_data}/idrbt/{row}" for row in rows if row.split(",")[0] not in others]
    (tmp_path / "words.csv").write_text("\n".join([header, *kept]))
    data = ["data=words", f"data.path={tmp_path}/words.csv", "trainer.parallel_folds=1"]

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

"""The benchmark runs and can tell a wrong output. No test depends on a time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

SCRIPTS = Path(__file__).parent.parent / "scripts"


def test_a_case_runs_beside_its_peers_and_one_without_data_is_skipped(tmp_path, device):
    if device.type == "standin":
        pytest.skip("the stand-in exists only in this process")
    environment = {name: value for name, value in os.environ.items() if name != "INKML_DATA"}
    options = ["words", "--match", ", 85", "--device", str(device), "--json", tmp_path / "rows.json"]
    subprocess.run([sys.executable, SCRIPTS / "benchmark.py", *options], check=True, env=environment)
    real, simulated = json.loads((tmp_path / "rows.json").read_text())
    assert real["skipped"] == "no real data"
    assert simulated["outputs"].startswith("100%")
    assert simulated["ratio"] == pytest.approx(simulated["peers, ms"][simulated["peer"]] / simulated["ms"])


def test_a_wrong_output_is_reported(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    from benchmarks.contest import Bench, Case, Contest, close, measure

    case = Case("sum", "API", "run", lambda _: Contest(lambda: [1.0], {"peer": lambda: [1.1]}, close(0.01)))
    assert measure(case, Bench(torch.device("cpu"), torch.get_num_threads(), None, tmp_path))["wrong"]


def test_all_the_papers_folds_are_timed_without_real_data(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    from benchmarks.contest import Bench
    from benchmarks.training import training_cases

    assert next(training_cases()).make(Bench(torch.device("cpu"), 1, None, tmp_path)).units == 420

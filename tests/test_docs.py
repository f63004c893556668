"""The Python examples in the docs run as written."""

import json
import re
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"


def example(page):
    return re.search(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_scanning_example(samples, tmp_path, monkeypatch, capsys):
    shutil.copytree(samples, tmp_path / "inkml-demo/samples")
    monkeypatch.chdir(tmp_path)
    exec(example("scanning.md"), {})
    assert capsys.readouterr().out.startswith("mixed_line")


def test_a_users_model_and_data_set(run, tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    (tmp_path / "my_inks.py").write_text(example("training.md"))
    monkeypatch.syspath_prepend(tmp_path)
    arguments = re.search(r"PYTHONPATH=\. inkml (.*)", (DOCS / "training.md").read_text())[1].split()
    assert run(*arguments, "+data.options.documents=16", f"hydra.run.dir={tmp_path}/run")[0] == 0
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    assert results["pairs"] == 16 * 72
    assert results["auc"] > 0.8

"""The examples in the docs run as written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inkml.data.simulated import SCAN_SCALE, Phrase, write_page

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
BRIEF = ["model.steps=3", "split.max_folds=1", "trainer.parallel_folds=1"]


def example(page, containing=""):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def commands(page):
    """Those in ``sh`` blocks. Plain blocks hold synopses, and commands for a cluster."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [shlex.split(line, comments=True)[1:] for line in "".join(blocks).splitlines() if line.startswith("inkml ")]


@pytest.fixture
def users_files(inks, tmp_path, monkeypatch):
    """Stand-ins for the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("INKML_DATA", raising=False)  # as for most users
    Path("archive").mkdir()
    rows, rng = ["image,x0,y0,x1,y1,pen"], np.random.default_rng(0)
    for number in range(10):
        own = (inks[number], inks[(number + 1) % 10])
        sheet, words = write_page([[Phrase("pay six ten", ink) for ink in own]], SCAN_SCALE, rng)
        Image.fromarray(scan := sheet.scan()).save(name := f"archive/{number}.png")
        rows += [f"{name},{','.join(map(str, word.box))},{word.phrase.ink.name}" for word in words]
    Path("photos").mkdir()
    for number in range(2):
        photo = write_page([[Phrase("forty seven thousand only", inks[number])]], SCAN_SCALE, rng)[0].scan()
        Image.fromarray(photo).save(f"photos/{number}.jpg", quality=95)
    Path("words.csv").write_text("\n".join(rows))
    Path("labels.csv").write_text("path,altered\narchive/0.png,1\narchive/1.png,0\n")
    Path("cheque-fields.csv").write_text(re.search(r"```csv\n(.*?)```", (DOCS / "reviewing.md").read_text(), re.S)[1])
    Image.fromarray(scan).save("cheque.jpg", quality=95)
    for name, word in zip("ab", words[::5], strict=True):
        Image.fromarray(scan[word.box.slices]).save(f"{name}.png")


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("scanning", "archives", "reviewing", "training", "finder"))]
)
@pytest.mark.usefixtures("users_files")
def test_commands(page, run):
    assert commands(page)
    for arguments in commands(page):
        if arguments[0] in ("train", "evaluate"):
            pytest.importorskip("hydra")
            arguments = [re.sub(r"trials=\d+", "trials=2", each) for each in arguments]
            arguments += BRIEF["experiment=recalibrate" in arguments :]
            arguments += ["model.views=1"] * ("model=paper_mlp" not in arguments)
            arguments += ["finder.steps=3", "finder.forms=2"] * ("experiment=finder" in arguments)
            arguments += ["data.documents=20"] * ("data=simulated" in arguments)
        status, _, errors = run(*arguments)
        assert status == 0, f"inkml {shlex.join(arguments)}\n{errors}"


def test_scanning_example(samples, tmp_path, monkeypatch, capsys):
    shutil.copytree(samples, tmp_path / "inkml-demo/samples")
    monkeypatch.chdir(tmp_path)
    exec(example("scanning.md"), {})
    assert capsys.readouterr().out.startswith("mixed_line")


@pytest.mark.usefixtures("users_files")
def test_a_users_own_trainer(capsys):
    exec(example("training.md", "InkModule").replace("max_steps=1200", "max_steps=3").replace("views=4", "views=1"), {})
    assert capsys.readouterr().out.split()[-1] in ("mixed_line", "not_differentiated", "multiple_inks")
    assert "validation/loss" in next(Path("logs").rglob("metrics.csv")).read_text()


def test_a_users_model_and_data_set(run, tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    (tmp_path / "my_inks.py").write_text(example("training.md", "class MeanColour"))
    monkeypatch.syspath_prepend(tmp_path)
    arguments = re.search(r"PYTHONPATH=\. inkml (.*)", (DOCS / "training.md").read_text())[1].split()
    assert run(*arguments, "+data.options.documents=16", f"hydra.run.dir={tmp_path}/run")[0] == 0
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    assert results["pairs"] == 16 * 72
    assert results["auc"] > 0.8

"""data/run-0.1 was written by inkml 0.1.0 from simulated scans: `scan scans --out results`, then `calibrate`."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from inkml.archive.locations import document_key, source_of
from inkml.archive.outputs import check_replaceable
from inkml.archive.results import read_records

NAMES = ["simulated-addition.jpg", "simulated-one-ink.jpg"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(Path(__file__).with_name("data") / "run-0.1", tmp_path / "moved")


def test_its_files_are_found_and_its_outputs_known(project):
    records = sorted(read_records(project / "results/results.jsonl"), key=lambda record: record["path"])
    assert [source_of(record, project / "results") for record in records] == [project / "scans" / n for n in NAMES]
    assert len(set(map(document_key, records))) == 2
    check_replaceable(*(project / "results").iterdir())


def test_it_exports_and_calibrates(run, project):
    assert run("export", project / "results", "pages.csv")[0] == 0
    with Path("pages.csv").open(encoding="utf-8-sig") as stream:
        verdicts = {Path(row["path"]).name: row["verdict"] for row in csv.DictReader(stream)}
    assert verdicts == dict(zip(NAMES, ["mixed_line", "not_differentiated"], strict=True))
    earlier = json.loads((project / "results/calibration.json").read_text())
    status, output, _ = run("calibrate", project / "results", "--alert-rate", "0.5", "--json")
    assert (status, json.loads(output)["threshold"]) == (0, earlier["threshold"])


def test_it_does_not_resume_and_loses_nothing(run, project):
    results = project / "results"
    before = {path.name: path.read_bytes() for path in results.iterdir()}
    status, _, errors = run("scan", project / "scans", "--out", results)
    assert (status, "version 0.1.0" in errors, "another --out" in errors) == (2, True, True)
    assert {name: (results / name).read_bytes() for name in before} == before

    (results / "results.jsonl").write_bytes(before["results.jsonl"][:-50])  # as if that run had been killed
    assert run("scan", project / "scans", "--out", results)[0] == 2
    assert (results / "results.jsonl").read_bytes() == before["results.jsonl"]

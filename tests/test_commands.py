import csv
import io
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

import inkml
from inkml.records import FieldResult, PageResult

ALTERED, CLEAN, CUBE = (
    "simulated-scan-with-addition.png",
    "simulated-scan-one-ink.png",
    "simulated-cube-with-addition.hdr",
)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_help_imports_no_torch():
    code = "import sys, inkml.cli.commands, inkml.archive.run; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_demo(run, samples, tmp_path, monkeypatch):
    monkeypatch.setattr("inkml.cli.demo.write_samples", partial(shutil.copytree, samples, dirs_exist_ok=True))
    (tmp_path / "samples").mkdir()
    (mine := tmp_path / "samples" / CLEAN).write_text("the user's own")
    assert (run("demo", "--out", tmp_path)[0], mine.read_text()) == (2, "the user's own")
    run("scan", mine, "--out", tmp_path / "sample-results", "--set", "threshold=1")  # now as if an earlier demo's
    status, _, errors = run("demo", "--out", tmp_path)
    assert status == 0, errors
    found = records((tmp_path / "sample-results/results.jsonl").read_text())
    verdicts = {record["path"].rsplit("/")[-1]: record["verdict"] for record in found}
    assert verdicts == {ALTERED: "mixed_line", CLEAN: "not_differentiated", CUBE: "mixed_line"}
    assert [len(list(tmp_path.rglob(f"reports/*/*{end}"))) for end in (".html", "overlay.png", "mask.png")] == [3, 3, 3]
    for report in tmp_path.rglob("*.html"):
        words = re.sub(r"data:[^\"]*", "", report.read_text()).lower()
        assert not re.search("forged|forgery|genuine|same pen|https?:", words)


def test_bad_files_cost_only_themselves(run, samples, tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes((samples / CLEAN).read_bytes()[:5000])
    np.save(tmp_path / "shape.npy", np.zeros(5))
    status, output, errors = run("scan", tmp_path, tmp_path / "absent.jpg", samples / CLEAN, samples / CLEAN, "--json")
    assert status == 1
    assert sorted(record["verdict"] for record in records(output)) == ["error"] * 4 + ["not_differentiated"]
    for cause in ("empty.png: the file is empty", "cut.png: damaged", "shape.npy: expected", "absent.jpg: No such"):
        assert cause in errors
    assert "NOT JUDGED: 4" in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "cube.methd=p2p"], "cube.methd: no such setting"),
        (["--set", "knn.backend=fast"], "'faiss'"),
        (["--set", "window"], "KEY=VALUE"),
        (["--model", "nope"], "paper_mlp"),
        (["--device", "cuda:99"], "not available"),
    ],
)
def test_wrong_usage(run, samples, arguments, message):
    status, output, errors = run("scan", samples / CLEAN, *arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_compare(run, samples, tmp_path):
    status, output, _ = run(
        "compare",
        f"{samples / CUBE}:0,0,200,80",
        f"{samples / CUBE}:280,0,400,80",
        "--json",
        "--spectra",
        tmp_path / "s.csv",
    )
    assert (status, json.loads(output)["verdict"]) == (0, "not_differentiated")
    assert len(list(csv.DictReader((tmp_path / "s.csv").open()))) == 33
    (tmp_path / "mine.csv").write_text("band,note")
    assert run("compare", samples / CUBE, samples / CUBE, "--spectra", tmp_path / "mine.csv")[0] == 2
    assert (tmp_path / "mine.csv").read_text() == "band,note"
    status, _, errors = run("compare", f"{samples / CLEAN}:0,0,9000,10", samples / CLEAN)
    assert status == 1
    assert "lies outside" in errors


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.seen = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.seen.append(tag)


def test_file_names_stay_text_and_found_regions_can_be_passed_back(run, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=1+1,é<!--<script><marquee>.png"
    shutil.copy(samples / ALTERED, name)
    (first,) = records(run("scan", name, "--out", "out", "--report", "--json")[1])
    for page in tmp_path.rglob("*.html"):
        tags = Tags(page.read_text()).seen
        assert "marquee" not in tags
        assert tags.count("script") == 1 + (page.name == "index.html")
        assert "<!--" not in page.read_text()

    assert [
        run("export", "out", *each)[0] for each in (["a.csv"], ["a.parquet"], ["boxes.csv", "--regions"], ["a.csv"])
    ] == [0, 0, 0, 2]
    (row,) = csv.DictReader((tmp_path / "a.csv").open(encoding="utf-8-sig"))
    assert row["path"] == f"'{name}"
    assert parquet.read_table("a.parquet").to_pylist()[0]["regions"] == first["regions"]
    (second,) = records(run("scan", name, "--regions", "boxes.csv", "--json")[1])
    assert second["verdict"] == "mixed_line"
    assert [region["box"] for region in second["regions"]] == [region["box"] for region in first["regions"]]


def test_a_multi_page_file_has_one_record_a_page_and_one_report(run, samples, tmp_path):
    first, second = Image.open(samples / CLEAN), Image.open(samples / ALTERED)
    first.save(tmp_path / "two.tif", save_all=True, append_images=[second])
    (tmp_path / "list.txt").write_text("two.tif\r\n\r\n")
    found = records(
        run("scan", "--files-from", tmp_path / "list.txt", "--out", tmp_path / "out", "--report", "--json")[1]
    )
    assert [(record["page"], record["verdict"]) for record in found] == [(1, "not_differentiated"), (2, "mixed_line")]
    assert found[1]["score"] == pytest.approx(inkml.scan(samples / ALTERED).score, abs=1e-3)
    (report,) = tmp_path.rglob("reports/*/*.html")
    assert Tags(report.read_text()).seen.count("section") == 2


def test_plot(samples):
    figure = inkml.plot(inkml.scan(samples / CUBE, windows=True))
    assert [axes.get_title() for axes in figure.axes][:2] == [
        "Different inks within one line of writing",
        "Mean spectrum and standard deviation",
    ]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_threshold_applies_to_new_scans(samples):
    assert inkml.scan(samples / ALTERED, settings={"threshold": 50}).verdict != "mixed_line"


def test_boxes_of_a_misspelt_image_are_not_dropped_in_silence(run, samples, tmp_path):
    page = samples / "simulated-scan-with-addition.png"
    rows = [f"{page},328,152,630,222", f"{page},652,150,782,220", "typo.png,806,152,928,246"]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x0,y0,x1,y1", *rows]))
    status, out, err = run("scan", page, "--regions", tmp_path / "boxes.csv", "--json")
    assert (status, len(records(out)[0]["regions"])) == (0, 2)
    assert "boxes.csv" in err and "typo.png" in err


def test_a_table_that_names_none_of_the_files_is_an_error(run, samples, tmp_path):
    (tmp_path / "boxes.csv").write_text(f"image,x0,y0,x1,y1\n{samples / ALTERED},328,152,630,222")
    status, output, errors = run("scan", samples / CLEAN, "--regions", tmp_path / "boxes.csv")
    assert (status, output, "boxes.csv: names none of the files" in errors) == (1, "", True)


@pytest.mark.parametrize(("text", "cause"), [(b"\r\n \n", "is empty"), ("a.png".encode("utf-16"), "save it as UTF-8")])
def test_a_list_without_inputs_is_an_error(run, tmp_path, text, cause):
    (tmp_path / "list.txt").write_bytes(text)
    status, _, errors = run("scan", "--files-from", tmp_path / "list.txt", "--out", tmp_path / "out")
    assert (status > 0, "list.txt" in errors, cause in errors) == (True, True, True)
    assert not (tmp_path / "out").exists()


def test_a_failed_search_is_forgotten_and_skipped_files_are_counted(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    assert run("scan", folder, tmp_path / "typo.png", tmp_path / "*.jpg", "--out", folder / "out")[0] == 1
    Image.new("RGB", (64, 64), "white").save(folder / "blank.png")
    for name in ("a.docx", "b.DOCX", "c.zip"):
        (folder / name).write_text("PK")
    status, _, errors = run("scan", folder, "--out", folder / "out")
    assert (status, "PASSED OVER: 3 files" in errors, "(2 .docx, 1 .zip)" in errors) == (0, True, True)
    assert [record["path"] for record in records((folder / "out/results.jsonl").read_text())] == [f"{folder}/blank.png"]


def test_the_terminal_shows_cautions_and_fields_under_any_encoding(run, tmp_path, monkeypatch):
    def judge(scanner, tasks):
        fields = [FieldResult(zone.name, "mixed_line", 1.5) for zone in scanner.zones]
        shared = {"verdict": "mixed_line", "score": 1.5, "page": 1, "sha256": "0", "model": {}}
        return [PageResult(path=task.path, caution="uneven light", fields=fields, **shared) for task in tasks]

    monkeypatch.setattr("inkml.archive.worker.judge_or_split", judge)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii", write_through=True))
    for name in ("чек.png", "caf\udce9.png"):
        Image.new("RGB", (8, 8)).save(name)
    Path("fields.csv").write_text("field,x0,y0,x1,y1\nsum,0,0,1,1")
    status, _, errors = run("scan", "чек.png", "caf\udce9.png", "--fields", "fields.csv")
    rest = ".png: mixed_line (score +1.50)\n  sum: mixed_line (score +1.50)\n  caution: uneven light\n"
    assert all(name + rest in output.getvalue().decode() for name in (r"\u0447\u0435\u043a", r"caf\udce9"))
    assert (status, "CAUTION: 2 pages" in errors, "2: uneven light" in errors) == (0, True, True)

"""Documents keep their identity, and records find their files, wherever folders go. Nothing here is really scored."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from inkml.archive.jobs import Options
from inkml.archive.locations import document_key, source_of
from inkml.archive.outputs import replacing
from inkml.archive.planning import Plan
from inkml.archive.run import jobs_for
from inkml.archive.store import Store
from inkml.io.documents import find_documents
from inkml.records import PageResult
from inkml.settings import SettingsError


def scan(inputs, out):
    """The names of the files that needed scoring."""
    with Store(Path(out)) as store:
        plan = Plan(store, jobs_for(find_documents([inputs]), None, Options()))
        store.claim({})
        jobs = list(plan.pending())
        for job in jobs:
            path, sha256 = str(job.document.path), job.document.sha256()
            result = PageResult(verdict="not_differentiated", score=-1, path=path, page=1, sha256=sha256, model={})
            store.add(job, [json.dumps(job.record(result))])
        store.refresh_copy()
    return [job.document.path.name for job in jobs]


def sources(out):
    records = list(map(json.loads, Path(out, "results.jsonl").read_text().splitlines()))
    found = {document_key(record): source_of(record, Path(out)) for record in records}
    assert len(found) == len(records)
    return found


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("project/in").mkdir(parents=True)
    Path("far/away").mkdir(parents=True)
    for name in ("a.png", "b.png", "caf\udce9.png"):
        Path("project/in", name).write_text(ascii(name))
    assert len(scan("project/in", "project/out")) == 3
    return sources("project/out")


def copy(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)


@pytest.mark.parametrize("move", [shutil.move, copy])
@pytest.mark.parametrize(
    ("what", "inputs", "out"),
    [("project", "far/away/new/in", "far/away/new/out"), ("project/out", "project/in", "far/away/new")],
)
def test_a_moved_or_copied_run_resumes(project, move, what, inputs, out):
    move(what, "far/away/new")
    expected = {key: Path(inputs, path.name).resolve() for key, path in project.items()}
    assert sources(out) == expected
    assert scan(inputs, out) == []
    shutil.move(out, "last")
    assert sources("last") == expected


def test_a_moved_archive_resumes(project):
    shutil.move("project/in", "far/in")
    assert scan("far/in", "project/out") == []
    assert sources("project/out") == {key: Path("far/in", path.name).resolve() for key, path in project.items()}


def test_a_file_that_changed_in_a_copy_is_the_same_document(project):
    copy("project", "second")
    Path("second/in/a.png").write_text("'A.png'")
    assert scan("second/in", "second/out") == ["a.png"]
    assert sources("second/out").keys() == project.keys()


def test_two_copies_in_one_run_stay_two_when_its_results_move(project):
    copy("project/in", "second/in")
    assert len(scan("second/in", "project/out")) == 3
    before = sources("project/out")
    shutil.move("project/out", "second/out")
    assert scan("project/in", "second/out") == []
    assert sources("second/out") == before


def test_any_spelling_names_the_same_document(project, tmp_path, monkeypatch):
    Path("link").symlink_to("project/in")
    monkeypatch.chdir("project/in")
    for spelling in (".", "../in", tmp_path / "link", tmp_path / "link/../in/*.png"):
        assert scan(spelling, "../out") == []
    assert sources("../out") == project


def test_namesakes_stay_apart(tmp_path, monkeypatch):
    for day in ("mon", "tue"):
        (tmp_path / day).mkdir()
        (tmp_path / day / "scan001.jpg").write_text(day)
    monkeypatch.chdir(tmp_path / "mon")
    scan("scan001.jpg", "out")
    monkeypatch.chdir(tmp_path / "tue")
    shutil.move("../mon/out", "out")
    assert scan("scan001.jpg", "out") == ["scan001.jpg"]
    assert [path.read_text() for path in sources("out").values()] == ["mon", "tue"]


@pytest.mark.parametrize("name", ["index.html", "results.jsonl", "state.sqlite"])
def test_a_run_leaves_the_users_files_alone(tmp_path, name):
    if name == "state.sqlite":
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute("CREATE TABLE documents (mine)")
    else:
        (tmp_path / name).write_text("<!doctype html>\n<title>My notes on inkml </title>")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(SettingsError, match=name), Store(tmp_path):
        pass
    assert (tmp_path / name).read_bytes() == before


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    target, earlier = tmp_path / "s.csv", "band,mean_a,deviation_a,mean_b,deviation_b\n"
    target.write_text(earlier)
    with pytest.raises(OSError, match="full"), replacing(target) as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == [earlier]

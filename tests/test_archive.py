import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from PIL import Image

from inkml.archive.store import Store
from inkml.archive.worker import judge_or_split
from inkml.io.documents import open_document
from inkml.scanner.predictor import Scanner

FILES = 60


@pytest.fixture
def archive(samples, tmp_path):
    (tmp_path / "in").mkdir()
    Image.open(samples / "simulated-scan-with-addition.png").crop((320, 260, 1150, 380)).save(tmp_path / "in/0.png")
    for number in range(1, FILES):
        shutil.copy(tmp_path / "in/0.png", tmp_path / f"in/{number}.png")
    return tmp_path


def command(archive, *more):
    return ["scan", str(archive / "in"), "--out", str(archive / "out"), *more]


def start(arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "inkml", *arguments], stderr=subprocess.PIPE, text=True, **options)


def written(archive):
    path = archive / "out/results.jsonl"
    return path.read_text().splitlines() if path.exists() else []


def wait_for_records(archive, process, count=1):
    while len(written(archive)) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def assert_complete(archive, count=FILES):
    records = [json.loads(line) for line in written(archive)]
    assert len(records) == len({record["path"] for record in records}) == count
    return {Path(record["path"]).name: record for record in records}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes(run, archive, how):
    process = start(
        command(archive, "--workers", "1"), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    wait_for_records(archive, process)
    process.send_signal(how)
    assert "Traceback" not in process.communicate(timeout=60)[1]  # returns only once the workers are gone too
    before = written(archive)
    assert len(before) < FILES
    with (archive / "out/results.jsonl").open("a") as stream:
        stream.write('{"schema": 1, "pa')
    assert run(*command(archive))[0] == 0
    assert_complete(archive)
    assert written(archive)[: len(before) - 1] == before[:-1]


def test_a_full_disk_stops_the_run_and_loses_nothing(run, archive):
    process = start(command(archive), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    errors = process.communicate()[1]
    assert (process.returncode, "cannot write" in errors, "Traceback" in errors) == (1, True, False)
    assert 0 < len(written(archive)) < FILES
    assert run(*command(archive))[0] == 0
    assert_complete(archive)


def test_only_changed_files_are_scored_again(run, archive, samples, monkeypatch):
    run(*command(archive))
    before, added, add = assert_complete(archive), [], Store.add
    shutil.copy(samples / "simulated-scan-one-ink.png", archive / "in/7.png")
    monkeypatch.setattr(
        Store, "add", lambda self, job, lines: added.append(job.document.path.name) or add(self, job, lines)
    )
    assert len(run(*command(archive, "--json"))[1].splitlines()) == FILES
    after = assert_complete(archive)
    assert added == ["7.png"]
    assert [name for name in after if after[name] != before[name]] == ["7.png"]

    for other, what in ((["--model", "paper_mlp"], "weights"), (["--set", "knn.k=5"], "settings")):
        status, _, errors = run(*command(archive, *other))
        assert (status, what in errors) == (2, True)
    assert assert_complete(archive) == after


def test_a_folder_in_use_or_with_foreign_results_is_refused(run, archive):
    with Store(archive / "out"):
        assert "another run" in run(*command(archive))[2]
    (archive / "out/state.sqlite").unlink()
    (archive / "out/results.jsonl").write_text("precious\n")
    assert run(*command(archive))[0] == 2
    assert written(archive) == ["precious"]


FAULTY_READER = """
import os, time
from inkml.io import documents
read = documents.open_pages
def faulty(path):
    if path.name == "3.png":
        os.kill(os.getpid(), 11)
    if path.name == "40.png":
        time.sleep(600)
    return read(path)
documents.open_pages = faulty
"""


def test_a_reader_that_crashes_or_hangs_costs_one_file(run, archive, monkeypatch):
    (archive / "sitecustomize.py").write_text(FAULTY_READER)
    monkeypatch.setenv("PYTHONPATH", str(archive))
    assert run(*command(archive, "--timeout", "10"))[0] == 1
    failed = {
        name: record["reason"] for name, record in assert_complete(archive).items() if record["verdict"] == "error"
    }
    assert failed.keys() == {"3.png", "40.png"}
    assert "crashed" in failed["3.png"]
    assert "--timeout" in failed["40.png"]


def test_running_out_of_memory_halves_the_batch(archive, samples, monkeypatch):
    scanner = Scanner()
    paths = [archive / "in/0.png"] * 3 + [samples / "simulated-scan-one-ink.png"]
    tasks, judge = [task for path in paths for task in scanner.read(open_document(path))], scanner.judge

    def limited(tasks):
        if sum(task.page.pixels.size for task in tasks if not isinstance(task.page, Exception)) > 400_000:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return judge(tasks)

    monkeypatch.setattr(scanner, "judge", limited)
    results = judge_or_split(scanner, tasks)
    assert results[:3] == judge(tasks[:1]) * 3
    assert "out of memory" in results[3].reason


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_two_node_cluster_survives_losing_a_node(run, archive):
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"] + ["--map-root-user"] * (
        os.geteuid() != 0
    )
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs unshare and ip, to keep Ray off the network")
    script = Path(__file__).with_name("two_nodes.py")
    done = subprocess.run(
        [*isolated, sys.executable, script, *command(archive)], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert 0 < int(done.stdout.split()[-1]) < FILES
    (expected,) = map(json.loads, run("scan", archive / "in/0.png", "--json")[1].splitlines())
    for record in assert_complete(archive).values():
        assert (record["regions"], record["model"]) == (expected["regions"], expected["model"])
        assert record["score"] == pytest.approx(expected["score"], abs=1e-3)

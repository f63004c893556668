import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from faults import crash, hang, process_id, start_with_failing_device
from pebble import ProcessExpired
from PIL import Image

import inkml
from inkml.archive import gpu, worker
from inkml.archive.batches import BATCH_PAGES
from inkml.archive.cluster import layout_for
from inkml.archive.jobs import Options
from inkml.archive.pool import Processes
from inkml.archive.store import Store
from inkml.io.documents import Document, open_document
from inkml.scanner.predictor import Scanner
from inkml.settings import SettingsError

FILES = 32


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
    process = start(
        command(archive, "--workers", "1"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)),
    )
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

    (archive / "fields.csv").write_text("field,x0,y0,x1,y1\nall,0,0,1,1")
    others = {"weights": "--model=paper_mlp", "settings": "--set=knn.k=5", "fields": f"--fields={archive}/fields.csv"}
    for what, other in others.items():
        status, _, errors = run(*command(archive, other))
        assert (status, what in errors) == (2, True)
    assert assert_complete(archive) == after


def test_a_folder_in_use_or_with_foreign_results_is_refused(run, archive):
    with Store(archive / "out"):
        assert "another run" in run(*command(archive))[2]
    (archive / "out/state.sqlite").unlink()
    (archive / "out/results.jsonl").write_text("precious\n")
    assert run(*command(archive))[0] == 2
    assert written(archive) == ["precious"]


def few_files(archive, count):
    """Leaves that many, and a TIFF of twelve pages, which takes more than one batch."""
    for number in range(count, FILES):
        (archive / f"in/{number}.png").unlink()
    page = Image.open(archive / "in/0.png")
    page.save(archive / "in/long.tif", save_all=True, append_images=[page] * 11)


def by_page(archive):
    records = {(Path(record["path"]).name, record["page"]): record for record in map(json.loads, written(archive))}
    assert len(records) == len(written(archive))
    return records


def failures(records):
    return {key: record["reason"] for key, record in records.items() if record["verdict"] == "error"}


def test_a_crash_or_a_hang_costs_one_page(run, archive, monkeypatch):
    few_files(archive, 9)
    read, count = Document.read, Document.page_count
    faults = {("long.tif", 1): ProcessExpired("", -11), ("long.tif", 10): TimeoutError(), ("3.png", 0): TimeoutError()}
    faults["5.png", None] = ProcessExpired("", -11)

    def strike(document, number):
        if fault := faults.get((document.path.name, number)):
            raise fault

    monkeypatch.setattr(Document, "read", lambda self, settings, n: strike(self, n) or read(self, settings, n))
    monkeypatch.setattr(Document, "page_count", lambda self, settings: strike(self, None) or count(self, settings))
    assert run(*command(archive, "--workers", "1"))[0] == 1
    records = by_page(archive)
    assert [page for name, page in records if name == "long.tif"] == list(range(1, 13))
    assert len(records) == 21
    causes = {key: "crashed" if "crashed" in reason else reason[-9:] for key, reason in failures(records).items()}
    assert causes == {
        ("long.tif", 2): "crashed",
        ("long.tif", 11): "--timeout",
        ("3.png", 1): "--timeout",
        ("5.png", 1): "crashed",
    }


def test_processes_that_crash_hang_or_are_killed_are_replaced(tmp_path):
    with closing(Processes(Options(), 1, 1, tmp_path)) as processes:
        assert isinstance(processes.call(crash).exception(), ProcessExpired)
        assert isinstance(processes.call(hang, timeout=0.2).exception(), TimeoutError)
        os.kill(processes.call(process_id).result(), signal.SIGKILL)
        while processes.pool.active:
            time.sleep(0.01)
        assert processes.call(process_id).result() != os.getpid()


def test_a_pool_that_never_closes_does_not_hold_up_the_run(run, archive, monkeypatch):
    few_files(archive, 1)
    stuck = threading.Event()
    monkeypatch.setattr("inkml.archive.pool.CLOSING_SECONDS", 0.1)
    monkeypatch.setattr("inline.InlineProcesses.close", lambda _: stuck.wait(30) or stuck.set())
    assert run(*command(archive))[0] == 0
    assert len(by_page(archive)) == 13 and not stuck.is_set()
    stuck.set()


def test_the_process_that_forks_the_workers_leaves_cuda_alone():
    """Even counting the GPUs starts the driver, which no forked process can then use."""
    code = "import torch; torch._C._cuda_getDeviceCount = torch._C._cuda_init = None; import inkml.archive.preload"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_gpu_gets_batches_that_cross_documents(run, archive, samples, monkeypatch):
    few_files(archive, 16)
    for name in ("hdr", "img"):
        shutil.copy(samples / f"simulated-cube-with-addition.{name}", archive / "in")
    run("scan", archive / "in", "--out", archive / "cpu")
    inspect, on_cpu, answer, calls = worker.inspect, worker.scanner_for(Options(device="cpu")), gpu._answer, []
    monkeypatch.setattr(worker, "inspect", lambda options: (inspect(options)[0], ["cuda:0", "cuda:1"]))
    monkeypatch.setattr(worker, "scanner_for", lambda _: on_cpu)
    monkeypatch.setattr(on_cpu, "steps", on_cpu.steps._replace(batch_values=1 << 30))
    monkeypatch.setattr(gpu, "_answer", lambda *call: calls.append(call) or answer(*call))
    assert run(*command(archive, "--workers", "2"))[0] == 0
    assert {options.device for options, _, _ in calls} == {"cuda:0", "cuda:1"}
    batches = [len(pages) for _, step, pages in calls if step == "maps"]
    assert (sum(batches), max(batches), max(set(batches) - {BATCH_PAGES}) > 1) == (28, BATCH_PAGES, True)
    assert [batch.contents for _, step, batch in calls if step == "judge"] == [[None]]  # the cube is not copied
    records = by_page(archive)
    for expected in map(json.loads, (archive / "cpu/results.jsonl").read_text().splitlines()):
        record = records.pop((Path(expected["path"]).name, expected["page"]))
        assert (record["verdict"], record["score"]) == (expected["verdict"], pytest.approx(expected["score"], abs=1e-3))
    assert not records


@pytest.mark.parametrize(("device", "expected"), [("auto", ["cuda:0", "cuda:2"]), ("cuda:2", ["cuda:2"])])
def test_the_gpus_that_work_are_used(device, expected, monkeypatch):
    monkeypatch.setattr(worker, "scanner_for", lambda _: SimpleNamespace(identity={}, device=torch.device("cuda")))
    monkeypatch.setattr("inkml.ops.devices.device_count", lambda kind: 3)
    monkeypatch.setattr("inkml.ops.devices._failure_on", lambda device: "no kernel image" * (device.index == 1))
    assert worker.inspect(Options(device=device))[1] == expected


@pytest.mark.usefixtures("real_workers")
def test_a_failed_gpu_process_is_replaced_and_its_pages_retried(run, archive, monkeypatch):
    few_files(archive, 6)
    (archive / "in/long.tif").unlink()
    monkeypatch.chdir(archive)
    monkeypatch.setattr(worker, "start", start_with_failing_device)
    assert run(*command(archive, "--device", "standin", "--workers", "1", "--report"))[0] == 0
    failed, *later = (archive / "calls").read_text().split()
    assert len(set(later)) == 1 and failed not in later
    assert [record["verdict"] for record in by_page(archive).values()] == ["mixed_line"] * 6
    assert len(list(archive.glob("out/reports/*/*.html"))) == 6


@pytest.mark.usefixtures("real_workers")
def test_an_archive_gets_the_same_records_on_any_device(run, archive, samples, device):
    if device.type != "cuda":
        pytest.skip("needs CUDA; the two tests above take the same route")
    few_files(archive, 2)
    for name in ("hdr", "img"):
        shutil.copy(samples / f"simulated-cube-with-addition.{name}", archive / "in")
    assert run(*command(archive, "--device", "cuda", "--workers", "2", "--report"))[0] == 0
    records, expected = by_page(archive), list(inkml.scan_many(archive / "in", device="cpu"))
    assert len(records) == len(expected) == 15
    for result in expected:
        record = records[Path(result.path).name, result.page]
        assert (record["verdict"], record["score"]) == (result.verdict, pytest.approx(result.score, abs=0.01))


GPU_NODES = [{"CPU": 4}, {"CPU": 64, "GPU": 4}, {"CPU": 12, "GPU": 2}]


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "expected"),
    [
        (GPU_NODES, "auto", None, (6, 6, 1)),
        (GPU_NODES, "cuda", 3, (6, 3, 1)),
        (GPU_NODES, "cpu", None, (20, 4, 0)),
        (GPU_NODES, "auto", 7, "would leave GPUs idle"),
        (GPU_NODES, "cuda:1", None, "leave out the number"),
        (GPU_NODES[:1], "cuda", None, "no node with such a device"),
        (GPU_NODES[:1], "auto", 5, "no node has that many cores"),
    ],
)
def test_ray_checks_the_device_and_the_workers(nodes, device, workers, expected):
    if isinstance(expected, str):
        with pytest.raises(SettingsError, match=expected):
            layout_for(nodes, device, workers)
    else:
        assert layout_for(nodes, device, workers) == expected


def test_running_out_of_memory_halves_the_batch(archive, samples, monkeypatch):
    scanner = Scanner()
    paths = [archive / "in/0.png"] * 3 + [samples / "simulated-scan-one-ink.png"]
    tasks, judge = [task for path in paths for task in scanner.read(open_document(path))], scanner.judge

    def limited(tasks):
        if sum(task.page.pixels.size for task in tasks if not isinstance(task.page, Exception)) > 400_000:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return judge(tasks)

    monkeypatch.setattr(scanner, "judge", limited)
    results = worker.judge_or_split(scanner, tasks)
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

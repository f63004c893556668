"""Cases for words and whole pages, through the Python API and the command."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import cv2
import numpy as np
from PIL import Image

import inkml
from benchmarks import inputs
from benchmarks.contest import Bench, Case, Contest, Skip, close
from inkml.data.simulated import simulated_words
from inkml.data.sources import Idrbt
from inkml.features.statistics import word_statistics
from inkml.features.word import Word

JUDGED = ("mixed_line", "multiple_inks", "not_differentiated", "differentiated")
CHEQUE_TARGET, PAGE_TARGET = 1 / 5, 1 / 10  # of the speed of decoding alone
REAL_PAGES = {
    "phone photo, dense": "notes/phone-dense.jpg",
    "full page, flat-bed JPEG": "notes/notesB1.jpg",
    "full page, flat-bed PNG": "collections/cvl/0002-1.png",
}


def python(*arguments: object, threads: int | None = None) -> str:
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


def _all_judged(verdicts: list[str], _: Any) -> str:
    assert verdicts and set(verdicts) <= set(JUDGED), f"not all were judged: {set(verdicts)}"
    return "all judged"


def _peer_statistics(crop: np.ndarray) -> np.ndarray:
    from scipy import stats
    from sklearn.cluster import KMeans

    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).reshape(-1, 1).astype(np.float32)
    found = KMeans(2, n_init=1, random_state=0).fit(grey)
    ink = crop.reshape(-1, 3)[found.labels_ == found.cluster_centers_.argmin()].astype(float)
    shrink, deviation = 1 - 1 / len(ink), np.abs(ink - ink.mean(0)).mean(0)
    skewness, kurtosis = stats.skew(ink) * shrink**1.5, stats.kurtosis(ink, fisher=False) * shrink**2 - 3
    return np.stack([ink.mean(0), ink.var(0, ddof=1), skewness, kurtosis, deviation], 1)


def _statistics(count: int, real: bool, bench: Bench) -> Contest:
    if real and bench.data is None:
        raise Skip("no real data")
    words = Idrbt(path=str(bench.data / "idrbt")).load() if real and bench.data else simulated_words(4, inputs.SEED)
    crops = [np.array(words.crops[at * 7 % len(words)]) for at in range(count)]
    peers = {"scikit-learn + SciPy": lambda: np.array([_peer_statistics(crop) for crop in crops])}
    return Contest(
        lambda: word_statistics([Word.of(crop, bench.device).rgb for crop in crops])[0].cpu().numpy(),
        peers if find_spec("sklearn") else {},
        # Lloyd's algorithm stops a grey level or two from the best cut, which higher moments feel most.
        lambda ours, theirs: "" if theirs is None else close(0.05, 0.9)(ours[:, ::5], theirs[..., 0]) + " (means)",
        count,
    )


def _decoding(paths: list[Path]) -> dict[str, Callable[[], object]]:
    return {"OpenCV, decoding only": lambda: sum(cv2.imread(str(path)).size for path in paths)}


def _records(paths: list[Path], bench: Bench, **options: Any) -> list[str]:
    results = inkml.scan_many(paths, device=bench.device, **options)
    return [json.loads(each.to_json())["verdict"] for each in results]


def _cheques(bench: Bench) -> Contest:
    paths = inputs.cheques(bench, 16)
    return Contest(partial(_records, paths, bench), _decoding(paths), _all_judged, len(paths))


def _decoded_cheques(batch: int | None, bench: Bench) -> Contest:
    """One `inkml.Scanner`, given each page alone or all of them at once."""
    pages = [np.asarray(Image.open(path)) for path in inputs.cheques(bench, 8)]
    pages *= 8 if bench.device.type == "cuda" else 1
    scanner, size = inkml.Scanner(device=bench.device, pictures=False), batch or len(pages)

    def ours() -> list[str]:
        return [each.verdict for first in range(0, len(pages), size) for each in scanner(pages[first : first + size])]

    return Contest(ours, {}, _all_judged, len(pages))


def _file(path: Path, bench: Bench) -> Contest:
    def check(verdicts: list[str], _: Any) -> str:
        return f"{_all_judged(verdicts, None)}; {len(inkml.scan(path, device=bench.device).regions)} regions"

    return Contest(partial(_records, [path], bench), _decoding([path]), check)


def _page(make: Callable[[], np.ndarray], bench: Bench) -> Contest:
    Image.fromarray(make()).save(path := bench.scratch / "page.jpg", quality=95)
    return _file(path, bench)


def _real_page(name: str, bench: Bench) -> Contest:
    if bench.data is None:
        raise Skip("no real data")
    return _file(bench.data / name, bench)


def _pdf(bench: Bench) -> Contest:
    paths, document = inputs.cheques(bench, 8), bench.scratch / "cheques.pdf"
    first, *rest = map(Image.open, paths)
    first.save(document, save_all=True, append_images=rest, resolution=300, quality=100)
    peers = {"inkml on the JPEG files": partial(_records, paths, bench)}
    return Contest(partial(_records, [document], bench), peers, _all_judged, len(paths))


def _reports(bench: Bench) -> Contest:
    paths = inputs.cheques(bench, 16)

    def scan(*options: str) -> Path:
        out = Path(mkdtemp(dir=bench.scratch))
        python("-m", "inkml", "scan", *paths, "--out", out, "--workers", 1, "--device", bench.device, *options)
        return out

    def check(ours: Path, plain: Path) -> str:
        more = len(list(ours.rglob("*.html"))) - len(list(plain.rglob("*.html")))
        assert more >= len(paths), f"{more} reports of {len(paths)} pages"
        return "a report for each"

    peers = {"inkml without --report": scan}
    return Contest(partial(scan, "--report"), peers, check, len(paths), warm_up=list, in_subprocess=True)


def _cube(method: str, options: dict, bench: Bench) -> Contest:
    np.save(path := bench.scratch / "cube.npy", inputs.simulated_cube(**options))
    return Contest(partial(_records, [path], bench, settings={"cube.method": method}), {}, _all_judged)


def _word_files(bench: Bench) -> list[Path]:
    paths = [bench.scratch / f"{name}.png" for name in "ab"]
    for path, crop in zip(paths, simulated_words(1, inputs.SEED).crops[::8], strict=True):
        Image.fromarray(crop).save(path)
    return paths


def _compare(bench: Bench) -> Contest:
    paths = _word_files(bench)
    return Contest(lambda: [inkml.compare(*paths, device=bench.device).verdict], {}, _all_judged)


def _command(bench: Bench, *arguments: object) -> list[str]:
    printed = python("-m", "inkml", *arguments, "--json", "--device", bench.device)
    return [json.loads(line)["verdict"] for line in printed.splitlines()]


def _cold(command: str, bench: Bench) -> Contest:
    paths = inputs.cheques(bench, 1) if command == "scan" else _word_files(bench)
    peers = {"import torch": partial(python, "-c", "import torch")}
    return Contest(partial(_command, bench, command, *paths), peers, _all_judged, in_subprocess=True)


def _help(bench: Bench) -> Contest:
    def check(ours: str, _: Any) -> str:
        command = [sys.executable, "-X", "importtime", "-m", "inkml", "--help"]
        imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        assert "scan" in ours and "inkml.cli" in imports and "torch" not in imports, "it imports torch"
        return "no torch"

    return Contest(partial(python, "-m", "inkml", "--help"), {}, check, in_subprocess=True)


def _scan_on(cores: int, paths: list[Path]) -> list[str]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        return sorted(python("-m", "inkml", "scan", paths[0].parent, "--json", "--device", "cpu").splitlines())
    finally:
        os.sched_setaffinity(0, allowed)


def _archive(cores: int, bench: Bench) -> Contest:
    if bench.device.type != "cpu" or not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < cores:
        raise Skip(f"is for {cores} CPU core(s) on Linux")
    folder = Path(mkdtemp(dir=bench.scratch))
    paths = [Path(shutil.copy(path, folder / f"{at}.jpg")) for at, path in enumerate(inputs.cheques(bench, 89) * 3)]

    def check(ours: list[str], theirs: object) -> str:
        assert len(ours) == len(paths) and (cores == 1 or ours == theirs), "records are missing or differ"
        return _all_judged([json.loads(line)["verdict"] for line in ours], None) + ", the same" * (cores > 1)

    peers = _decoding(paths) if cores == 1 else {"inkml on one core": partial(_scan_on, 1, paths)}
    return Contest(partial(_scan_on, cores, paths), peers, check, len(paths), warm_up=list, in_subprocess=True)


def _archive_on_gpu(count: int, bench: Bench) -> Contest:
    if bench.device.type == "cpu":
        raise Skip("is for a GPU")
    folder = Path(mkdtemp(dir=bench.scratch))
    paths = [Path(shutil.copy(path, folder / f"{at}.jpg")) for at, path in enumerate(inputs.cheques(bench, 15))]
    for at in range(len(paths), count):
        os.link(paths[at % len(paths)], folder / f"{at}.jpg")

    def scan(device: object, *options: object) -> dict[str, float]:
        printed = python("-m", "inkml", "scan", folder, "--json", "--device", device, *options)
        return {record["path"]: record["score"] for record in map(json.loads, printed.splitlines())}

    def check(ours: dict[str, float], theirs: dict[str, float]) -> str:
        gap = max(abs(ours[path] - score) for path, score in theirs.items())
        assert len(ours) == len(theirs) == count and gap < 0.01, f"scores differ by up to {gap}"
        return f"scores within {gap:.1g}"

    peers = {"inkml on every core, with no GPU": partial(scan, "cpu", "--workers", bench.threads)}
    return Contest(partial(scan, bench.device), peers, check, count, warm_up=list, in_subprocess=True)


def word_cases() -> Iterator[Case]:
    for name, count, real in (("850 real words", 850, True), ("85 words", 85, False), ("one word", 1, False)):
        yield Case(f"binarisation and statistics, {name}", "API", "word", partial(_statistics, count, real), 10)
    yield Case("compare two words", "API", "pair", _compare)


def page_cases() -> Iterator[Case]:
    yield Case("cheques, file to record", "API", "page", _cheques, CHEQUE_TARGET)
    yield Case("cheques, decoded, one at a time", "API", "page", partial(_decoded_cheques, 1))
    yield Case("cheques, decoded, in a batch", "API", "page", partial(_decoded_cheques, None), least_gpu_rate=300)
    yield Case("a PDF of eight cheques", "API", "page", _pdf)
    for name, path in REAL_PAGES.items():
        yield Case(name, "API", "page", partial(_real_page, path), PAGE_TARGET)
    for lines, words in ((12, 10), (25, 12)):
        make = partial(_page, partial(inputs.simulated_scan, lines, words))
        yield Case(f"full page, {lines * words} simulated words", "API", "page", make, PAGE_TARGET)
    pages = {
        "three words": partial(inputs.simulated_scan, 1, 1),
        "30 words": partial(inputs.simulated_scan, 4, 7),
        "30 words, thin strokes": partial(inputs.simulated_scan, 4, 7, nib=0.7),
        "30 words, thick strokes": partial(inputs.simulated_scan, 4, 7, nib=2.0),
        "dense A4 at 600 dpi": inputs.dense_a4,
    }
    for name, make in pages.items():
        yield Case(f"scan, {name}", "API", "page", partial(_page, make))
    for name, options in (("33 bands", {}), ("149 bands", {"bands": 149}), ("10x as long", {"times": 10})):
        for method in ("adaptive", "p2p_inflo"):
            yield Case(f"cube, {method}, {name}", "API", "page", partial(_cube, method, options))


def command_cases() -> Iterator[Case]:
    yield Case("inkml --help", "command", "run", _help)
    yield Case("one cheque from a cold start", "command", "run", partial(_cold, "scan"), 0.5)
    yield Case("compare from a cold start", "command", "run", partial(_cold, "compare"), 0.5)
    yield Case("16 cheques with --report, with start-up", "command", "page", _reports)
    yield Case("cheques, 1,500 files, with start-up", "command", "page", partial(_archive_on_gpu, 1500))
    yield Case("267 cheques on one core, with start-up", "command", "page", partial(_archive, 1), 0.1)
    yield Case("267 cheques on two cores, with start-up", "command", "page", partial(_archive, 2), 1.7)

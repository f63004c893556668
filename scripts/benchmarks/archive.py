"""Cases for `inkml scan` at scale: a growing archive, resuming, and a large cube. Linux only."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from PIL import Image

from benchmarks.contest import Bench, Case, Contest
from inkml.data.simulated import CUBE_SCALE, PANGRAM, SCAN_SCALE, Phrase, write_page
from inkml.data.synthetic.optics import ink_set


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def scan(source: Path, bench: Bench, out: Path | None = None) -> tuple[Path, float]:
    """The results file, and the main process's peak memory."""
    out, peak = out or Path(mkdtemp(dir=bench.scratch)), 0.0
    arguments = (source, "--out", out, "--device", bench.device)
    run = subprocess.Popen([sys.executable, "-m", "inkml", "scan", *map(str, arguments)], stderr=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(OSError, IndexError):  # it ended meanwhile
            peak = peak_megabytes(run.pid)
        time.sleep(0.1)
    if run.returncode:
        raise SystemExit(f"the scan failed with status {run.returncode}")
    return out / "results.jsonl", peak


def fill(folder: Path, count: int, picture: np.ndarray) -> Path:
    for number in range(count):
        path = folder / f"{number // 1000}" / f"{number}.jpg"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
            Image.fromarray(picture).save(first := path, quality=95)
        else:
            os.link(first, path)
    return folder


def write_cube(path: Path, gigabytes: float) -> None:
    inks, rng = ink_set(), np.random.default_rng(0)
    line = [Phrase(PANGRAM, inks[1]), Phrase(PANGRAM, inks[3])]
    strip = (write_page([line], CUBE_SCALE, rng, 1400)[0].cube(np.linspace(400, 720, 149)) * 40_000).astype("<u2")
    count = round(gigabytes * 2**30 / strip.nbytes)
    with path.open("wb") as stream:
        for _ in range(count):
            (strip + rng.integers(0, 60, strip.shape, np.uint16)).transpose(0, 2, 1).copy().tofile(stream)
    header = f"ENVI\nlines = {count * len(strip)}\nsamples = 1400\nbands = 149\ndata type = 12\ninterleave = bil\n"
    path.with_suffix(".hdr").write_text(header)


def _check(count: int, verdict: str, ours: tuple[Path, float], _: None) -> str:
    found = ours[0].read_text().count(f'"{verdict}"')
    assert found == count, f"{found} of {count} records are {verdict}"
    return f"main process {ours[1]:.0f} MB"


def _two_words() -> np.ndarray:
    words = [[Phrase("two", ink_set()[3]), Phrase("six", ink_set()[1])]]
    return write_page(words, SCAN_SCALE, np.random.default_rng(0))[0].scan()[30:125]


def _growing(count: int, bench: Bench) -> Contest:
    work = partial(scan, fill(bench.scratch / f"{count}", count, _two_words()), bench)
    return Contest(work, {}, partial(_check, count, "mixed_line"), count, warm_up=list, in_subprocess=True)


def _resuming(bench: Bench, count: int = 100_000) -> Contest:
    blank = np.full((8, 8, 3), 255, np.uint8)
    work = partial(scan, fill(bench.scratch / "blank", count, blank), bench, bench.scratch / "resumed")
    return Contest(work, {}, partial(_check, count, "insufficient_ink"), in_subprocess=True)


def _large_cube(bench: Bench) -> Contest:
    write_cube(path := bench.scratch / "cube.img", 2)
    return Contest(partial(scan, path, bench), {}, partial(_check, 1, "mixed_line"), warm_up=list, in_subprocess=True)


def archive_cases() -> Iterator[Case]:
    for count in (2000, 20_000):
        yield Case(f"{count:,} files of two words", "command", "file", partial(_growing, count))
    yield Case("resuming 100,000 finished files", "command", "run", _resuming)
    yield Case("a 2 GiB ENVI cube of 149 bands", "command", "run", _large_cube)

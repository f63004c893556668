"""Rate and peak memory of `inkml scan` as an archive grows, the time to resume, and a large cube's memory. Linux only.

python scripts/benchmark_archive.py [--files 2000 20000] [--resume 100000] [--cube-gb 2]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from inkml.data.optics import ink_set
from inkml.data.simulated import CUBE_SCALE, PANGRAM, SCAN_SCALE, Phrase, write_page


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def scan(*arguments: object) -> tuple[float, float, float]:
    """Seconds, and the peak memory of the main process and of its largest worker."""
    began, peaks = time.perf_counter(), {}
    run = subprocess.Popen([sys.executable, "-m", "inkml", "scan", *map(str, arguments)], stderr=subprocess.DEVNULL)
    while run.poll() is None:
        try:
            children = [
                int(n)
                for task in Path(f"/proc/{run.pid}/task").iterdir()
                for n in (task / "children").read_text().split()
            ]
            peaks |= {process: peak_megabytes(process) for process in (run.pid, *children)}
        except (OSError, IndexError):
            pass  # it ended meanwhile
        time.sleep(0.1)
    if run.returncode:
        raise SystemExit(f"the scan failed with status {run.returncode}")
    return time.perf_counter() - began, peaks.pop(run.pid), max(peaks.values())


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[2000, 20_000])
    parser.add_argument("--resume", type=int, default=100_000)
    parser.add_argument("--cube-gb", type=float, default=2)
    options = parser.parse_args()
    words = [[Phrase("two", ink_set()[3]), Phrase("six", ink_set()[1])]]
    small = write_page(words, SCAN_SCALE, np.random.default_rng(0))[0].scan()[30:125]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start_up = scan(fill(folder / "few", 2, small), "--out", folder / "out")[0]
        if '"mixed_line"' not in (folder / "out/results.jsonl").read_text():
            raise SystemExit("the sample was not judged, so its rate would mean nothing")
        print(f"start-up: {start_up:.1f} s, left out of the rates")
        for count in options.files:
            seconds, main, worker = scan(fill(folder / f"{count}", count, small), "--out", folder / f"out{count}")
            rate = count / (seconds - start_up)
            print(f"{count} files: {rate:.0f} a second; peak {main:.0f} MB main, {worker:.0f} MB a worker", flush=True)
        if options.resume:
            arguments = (fill(folder / "blank", options.resume, small[:8, :8]), "--out", folder / "resumed")
            scan(*arguments)
            seconds, main, _ = scan(*arguments)
            print(f"resuming {options.resume} finished files: {seconds:.1f} s, peak {main:.0f} MB", flush=True)
        if options.cube_gb:
            write_cube(folder / "cube.img", options.cube_gb)
            seconds, main, worker = scan(folder / "cube.img")
            print(f"{options.cube_gb} GiB cube: {seconds:.0f} s, peak {main + worker:.0f} MB")


if __name__ == "__main__":
    main()

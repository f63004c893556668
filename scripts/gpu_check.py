"""Run the device tests and a brief benchmark on a GPU, in under ten minutes, and write one file of results.

It needs inkml's own dependencies, pytest, Hypothesis, scikit-learn and scikit-image. Hydra, FAISS, PyOD and real data
are optional. The exit status is 1 if a test fails, an output is wrong or time runs out, but not for a missed target.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_SECONDS, TOTAL_SECONDS = 270, 570
DESCRIBE = """
import sys, torch
from inkml.ops.devices import device_count, resolve_device
device = resolve_device(sys.argv[1])
print("Python", sys.version.split()[0], "| torch", torch.__version__, "|", device_count(device.type), "x", device.type)
print(torch.cuda.get_device_properties(device) if device.type == "cuda" else "")
"""


class Check:
    """Appends each step's output to the results as it comes, so that a run that is cut short still leaves them."""

    def __init__(self, results: Path, scratch: Path) -> None:
        self.results, self.scratch, self.began = results, scratch, time.monotonic()
        self.environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        if data := os.environ.get("INKML_DATA"):
            self.environment["INKML_DATA"] = str(Path(data).resolve())

    def write(self, text: str) -> None:
        print(text, flush=True)
        with self.results.open("a") as stream:
            print(text, file=stream)

    def succeeds(self, *arguments: object) -> bool:
        command = [sys.executable, *map(str, arguments)]
        return not subprocess.run(command, cwd=self.scratch, env=self.environment, capture_output=True).returncode

    def step(self, title: str, *arguments: object, until: float = TOTAL_SECONDS, fence: str = "```") -> bool:
        self.write(f"\n# {title}\n\n{fence}")
        shown = self.results.stat().st_size
        with self.results.open("a") as stream:
            command, output = [sys.executable, *map(str, arguments)], {"stdout": stream, "stderr": stream}
            process = subprocess.Popen(
                command, cwd=self.scratch, env=self.environment, start_new_session=True, **output
            )
            try:
                outcome = "FAILED" if process.wait(self.began + until - time.monotonic()) else "passed"
            except subprocess.TimeoutExpired:
                outcome = "RAN OUT OF TIME"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with its workers
        print(self.results.read_bytes()[shown:].decode(errors="replace"), end="")
        self.write(f"{fence}\n{title}: {outcome}, {time.monotonic() - self.began:.0f} s from the start")
        return outcome == "passed"

    def install_checkout(self) -> None:
        """Lay the checkout out as a wheel would, for a machine where inkml is not installed."""
        package = self.scratch / "site" / "inkml"
        for source, target in (("inkml", ""), ("configs", "configs"), ("checkpoints", "checkpoints")):
            shutil.copytree(ROOT / source, package / target)
        paths = [str(package.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment["PYTHONPATH"] = os.pathsep.join(paths)


def absent_packages() -> list[str]:
    def plain(name: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[<>=\[ ]", name)[0]).lower()

    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return sorted(set(map(plain, needed)) - {plain(each.name) for each in metadata.distributions()})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"), metavar="FILE")
    parser.add_argument("--tests", default="", metavar="EXPRESSION", help="only these tests, as for pytest -k")
    parser.add_argument("--match", default="brief", metavar="REGEX", help="the benchmark's cases")
    options = parser.parse_args()
    options.out.write_text("")
    # Files with no device test are not even imported, so what only they need may be absent.
    tests = [
        path
        for path in sorted(ROOT.glob("tests/test_*.py"))
        if re.search(r"def test\w+\([^)]*device", path.read_text())
    ]
    with tempfile.TemporaryDirectory() as scratch:
        check, device = Check(options.out.resolve(), Path(scratch)), ("--device", options.device)
        check.write(f"Dependencies that are absent: {', '.join(absent_packages()) or 'none'}")
        if not check.succeeds("-c", "import inkml.checkpoints"):
            check.install_checkout()
        if not check.step("Device", "-c", DESCRIBE, options.device):
            return 1
        flags = ("-q", "--tb=short", "--durations=5", "--continue-on-collection-errors", "-p", "no:cacheprovider")
        passed = check.step("Tests", "-m", "pytest", *flags, *device, "-k", options.tests, *tests, until=TEST_SECONDS)
        benchmark = (ROOT / "scripts/benchmark.py", *device, "--match", options.match)
        passed &= check.step("Benchmark", *benchmark, fence="")
    print(f"The results are in {options.out}")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())

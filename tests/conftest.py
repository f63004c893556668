import os
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
if os.environ.get("INKML_DATA"):  # tests change directory
    os.environ["INKML_DATA"] = str(Path(os.environ["INKML_DATA"]).resolve())


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="torch device for the tests that take one")


def _uses_the_chosen_device(item):
    names, parameters = getattr(item, "fixturenames", ()), getattr(getattr(item, "callspec", None), "params", {})
    return "device" in names and "standin" not in names and parameters.get("each_device") != "standin"


def pytest_collection_modifyitems(config, items):
    """On a GPU, only the tests that would use it run."""
    if config.getoption("--device") != "cpu":
        others = [item for item in items if not _uses_the_chosen_device(item)]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


def pytest_report_header():
    absent = [name for name in ("hydra", "faiss", "ray") if find_spec(name) is None]
    return f"not installed, so their tests are skipped: {', '.join(absent)}" if absent else None


def _plugged_in():
    import standin

    return getattr(standin, "plugged_in", nullcontext)()  # loaded as a pytest plugin, a stand-in plugs itself in


@pytest.fixture(scope="session")
def device(request):
    """The device of ``--device``."""
    name = request.config.getoption("--device")
    with _plugged_in() if name == "standin" else nullcontext():
        yield torch.device(name)


@pytest.fixture
def standin():
    """The stand-in for a GPU (standin.py), for this test alone. For Lightning, import that at the top of the file."""
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("torch allows one accelerator in a process, and this machine has a real one: use --device")
    with _plugged_in():
        yield torch.device("standin")


@pytest.fixture(params=["chosen", "standin"])
def each_device(request, device):
    """Runs a test on `device`, and again on the stand-in."""
    return device if request.param == "chosen" else request.getfixturevalue("standin")


class Work(NamedTuple):
    result: object
    operations: int
    waits: int
    uploads: int
    bytes: int
    waited_at: list  # the lines of inkml that waited most


@pytest.fixture
def count_work(standin):
    """``count_work(lambda: ...)`` makes the call, and gives the `Work` that it did on the stand-in."""
    from standin import summary

    def count_work(call):
        summary()
        result = call()
        kinds, waited_at = summary(12)
        return Work(result, *(kinds.get(kind, 0) for kind in ("op", "wait", "upload", "bytes")), waited_at)

    return count_work


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("INKML_DATA"):
        pytest.skip("set INKML_DATA to the folder of real data (docs/development.md)")
    return Path(os.environ["INKML_DATA"])


@pytest.fixture(scope="session")
def uwa(real_data):
    """The real cube and its labels."""
    from scipy.io import loadmat

    content = loadmat(real_data / "uwa/Blue_1_1-2.mat")
    return content["HSI"], content["GT"]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["INKML_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The demo's simulated files."""
    from inkml.data.synthetic.samples import write_samples

    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.fixture(scope="session")
def inks():
    from inkml.data.synthetic.optics import ink_set

    return ink_set(0)


@pytest.fixture(scope="session")
def simulated_words():
    from inkml.data.simulated import simulated_words

    return simulated_words(20, 0)


@pytest.fixture
def real_workers():
    """With this, a scan through `run` starts its worker processes."""


@pytest.fixture
def run(capfd, request, monkeypatch):
    """Run the command in this process, and give its exit status, stdout and stderr."""
    from inline import InlineProcesses

    from inkml.cli import main

    if "real_workers" not in request.fixturenames:
        monkeypatch.setattr("inkml.archive.pool.Processes", InlineProcesses)

    def run(*arguments):
        return main([str(each) for each in arguments]), *capfd.readouterr()

    return run

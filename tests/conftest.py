import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="torch device for the tests that take one")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("INKML_DATA"):
        pytest.skip("set INKML_DATA to the folder of real data (docs/development.md)")
    return Path(os.environ["INKML_DATA"]).resolve()


@pytest.fixture(scope="session")
def uwa(real_data):
    """The real cube and its labels."""
    from scipy.io import loadmat

    content = loadmat(real_data / "uwa/Blue_1_1-2.mat")
    return content["HSI"], content["GT"]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["INKML_CACHE"] = str(tmp_path_factory.mktemp("cache"))

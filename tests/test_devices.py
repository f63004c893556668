from functools import cache

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

from inkml import ops
from inkml.data.simulated import SCAN_SCALE, Phrase, write_page
from inkml.ops import devices
from inkml.ops.pointsets import block_elements
from inkml.settings import SettingsError
from inkml.training.writing_finder import FinderDataModule, FinderModule


def test_any_device_of_torch_is_accepted_and_gets_large_blocks(standin):
    assert devices.resolve_device("standin") == standin
    assert block_elements(standin) > 100 * block_elements(torch.device("cpu"))
    with pytest.raises(SettingsError, match="sees 1 of that kind"):
        devices.resolve_device("standin:1")


def test_the_stand_in_is_gone_after_its_test():
    assert torch.accelerator.is_available() == (torch.cuda.is_available() or torch.backends.mps.is_available())
    assert not torch._C._len_torch_dispatch_stack()


@pytest.mark.parametrize(("name", "cause"), [("gpu", "unknown device"), ("meta", "not available"), ("cuda:99", "sees")])
def test_a_device_that_is_not_there_is_refused(name, cause):
    with pytest.raises(SettingsError, match=cause):
        devices.resolve_device(name)


def test_a_gpu_that_torch_cannot_run_on(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might be reported later")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    for name in ("_cuda_works", "_failure_on"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    assert devices.resolve_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(
        SettingsError, match=r"^torch \S+ cannot run on device cuda: CUDA error: no kernel .* available$"
    ):
        devices.resolve_device("cuda")


def test_the_stand_in_is_strict_and_counts(standin, count_work):
    x = torch.ones(100, device=standin)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(100)
    work = count_work(lambda: float((x + x).sum()))
    assert work[:5] == (200, 3, 1, 0, 1200 + 404 + 4)


def test_gradients_flow_on_the_stand_in(standin):
    layer = torch.nn.Linear(2, 1).to(standin)
    layer(torch.ones(3, 2, device=standin)).sum().backward()
    assert layer.weight.grad.tolist() == [[3, 3]]


@pytest.mark.parametrize("operation", [ops.lof, ops.cof, ops.inflo, ops.p2p_distance, ops.knn, ops.kmeans])
def test_operations_give_the_same_on_another_device(operation, standin):
    x = torch.rand(3, 60, 4, generator=torch.Generator().manual_seed(0))
    mask = torch.arange(60) < torch.tensor([[60], [35], [5]])
    found = operation(x.to(standin), mask=mask.to(standin))
    torch.testing.assert_close(found, operation(x, mask=mask), check_device=False)


def flat_weights(module):
    return torch.cat([each.detach().cpu().flatten() for each in module.parameters()])


@pytest.fixture(scope="module")
def train_finder(inks, tmp_path_factory):
    """Gives the change that two steps make to the shipped finder's weights."""
    folder = tmp_path_factory.mktemp("pages")
    sheet = write_page([[Phrase("pay six ten", inks[1])]], SCAN_SCALE, np.random.default_rng(0))[0]
    Image.fromarray(sheet.scan()).save(folder / "page.png")

    @cache
    def train(accelerator, strategy="auto", processes=1):
        module = FinderModule("default", learning_rate=1e-3)
        data = FinderDataModule(handwriting=folder, validation=0, forms=1, tiles_per_step=2, workers=0)
        before = flat_weights(module)
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        options = {"accelerator": accelerator, "strategy": strategy, "devices": processes, "limit_val_batches": 0}
        pl.Trainer(max_steps=2, **options, **quiet).fit(module, data)
        return flat_weights(module) - before

    return train


quietly = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|available but not used)")


@quietly
def test_the_finder_trains_alike_on_every_device(train_finder, each_device):
    # Adam's first steps follow the gradient's sign, which rounding flips where it is tiny.
    assert torch.cosine_similarity(train_finder(each_device.type), train_finder("cpu"), 0) > 0.9


@quietly
def test_the_finder_trains_under_nccl(train_finder, device):
    if device.type != "cuda":
        pytest.skip("needs CUDA; test_training.py runs two processes on the CPU")
    assert torch.cosine_similarity(train_finder("cuda", "ddp_spawn"), train_finder("cpu"), 0) > 0.9
    if torch.cuda.device_count() > 1:  # each process draws other tiles
        assert torch.cosine_similarity(train_finder("cuda", "ddp_spawn", 2), train_finder("cpu"), 0) > 0.1

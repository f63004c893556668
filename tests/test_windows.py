import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inkml import ops
from inkml.data.simulated import simulated_note


def one_by_one(points, starts, stops, k, reduce):
    results = {name: [] for name in ("p2p", "lof", "cof", "inflo")}
    for start, stop in zip(starts, stops, strict=True):
        window = points[start:stop]
        results["p2p"].append(ops.p2p_distance(window).item())
        for name in ("lof", "cof", "inflo"):
            scores = getattr(ops, name)(window, k).tolist() or [1]
            results[name].append(max(scores if reduce == "max" else scores[:20] + scores[-20:]))
    return results


def assert_same(points, starts, stops, k=20, reduce="max", rtol=1e-5, backends=("auto",)):
    alone = one_by_one(points.cpu(), starts, stops, k, reduce)
    for backend in backends:
        shared = ops.window_scores(points, starts, stops, k=k, reduce=reduce, backend=backend)
        for name, expected in alone.items():
            np.testing.assert_allclose(shared[name].cpu(), expected, rtol, 1e-7, err_msg=f"{name} by {backend}")


@given(
    seed=st.integers(0, 10_000),
    width=st.sampled_from([1, 8, 30, 150]),
    stride=st.sampled_from([1, 4, 60]),
    k=st.sampled_from([1, 5, 20]),
    levels=st.sampled_from([2, 6, 100_000]),
    reduce=st.sampled_from(["max", "ends"]),
)
def test_shared_work_gives_each_window_its_own_scores(seed, width, stride, k, levels, reduce):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 2 * stride, 14).cumsum()
    stops = starts + rng.integers(width // 2, width + 1, 14)
    points = rng.integers(0, levels, (stops.max(), 3)) / 7
    points[len(points) // 2 :] += levels  # a second ink makes candidate lists run short
    order, stops = rng.permutation(14), np.maximum.accumulate(stops) if seed % 2 else stops
    assert_same(torch.from_numpy(points), starts[order], stops[order], k, reduce, backends=("auto", "numba", "torch"))


@pytest.mark.parametrize("reduce", ["max", "ends"])
def test_real_cube_across_the_splice(uwa, reduce, device, dtype):
    cube, truth = uwa
    columns, rows = np.nonzero(truth.T)
    points = torch.nn.functional.normalize(torch.from_numpy(cube[rows, columns]).to(device, dtype), dim=1)
    left = np.arange(200, 235)
    assert_same(
        points,
        columns.searchsorted(left),
        columns.searchsorted(left + 100),
        reduce=reduce,
        rtol=1e-4,
        backends=("auto", "torch"),
    )


def test_reduced_precision_changes_nothing(device):
    points = torch.from_numpy(1 + 1e-3 * np.random.default_rng(0).normal(size=(200, 33))).float().to(device)
    starts = torch.arange(40)
    expected = ops.window_scores(points, starts, starts + 150)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(ops.window_scores(points, starts, starts + 150), expected)


def test_no_windows_and_no_points():
    assert ops.window_scores(torch.rand(5, 2), [], [])["lof"].shape == (0,)
    scores = ops.window_scores(torch.zeros(0, 2), [0], [0])
    assert {name: value.item() for name, value in scores.items()} == {"p2p": 0, "lof": 1, "cof": 1, "inflo": 1}


def test_a_window_past_the_end_is_refused():
    with pytest.raises(ValueError, match="stop <= 5"):
        ops.window_scores(torch.rand(5, 2), [0], [6])


def test_the_path_for_gpus_gives_the_same_scores_and_waits_only_for_clusters(standin, count_work):
    points = torch.from_numpy(np.random.default_rng(0).integers(0, 9, (500, 4)) / 7)
    there, starts = points.to(standin), np.arange(0, 400, 2)
    stops, names = starts + 60 + starts // 10, ("lof", "cof", "inflo", "p2p", "schwarz")
    expected = ops.window_scores(points, starts, stops, names)
    everything = count_work(lambda: ops.window_scores(there, starts, stops, names))
    torch.testing.assert_close(everything.result, expected, check_device=False)
    assert everything.waits <= 6, everything.waited_at

    few, all_of_them = (
        count_work(lambda n=n: ops.window_scores(there, starts[:n], stops[:n], names[:3])) for n in (9, 200)
    )
    assert few.waits == all_of_them.waits == 1  # the check for NaN, before any work
    assert all_of_them.operations <= few.operations + 5 < 500


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_stages_change_no_score(backend, monkeypatch):
    points, starts = torch.from_numpy(np.random.default_rng(0).normal(size=(900, 3))), np.r_[0:300:7, 700:820:5]
    monkeypatch.setattr("inkml.ops.windows.BAND_POINTS", 250)
    monkeypatch.setattr("inkml.ops.windows.STAGE_ELEMENTS", 0)
    monkeypatch.setattr("inkml.ops.pointsets.CPU_BLOCK", 5000)
    assert_same(points, starts, starts + 60, k=3, backends=[backend])


def test_clusters_that_lie_over_a_thousand_ranks_apart():
    points = torch.from_numpy(
        np.random.default_rng(0).normal(size=(1200, 2)) + 50.0 * (np.arange(1200) > 1100)[:, None]
    )
    found = ops.window_scores(points, [0, 30], [1150, 1200], ["p2p"], backend="torch")["p2p"]
    assert found.tolist() == pytest.approx([ops.p2p_distance(each).item() for each in (points[:1150], points[30:])])


@pytest.mark.parametrize("stride", [1, 150])
def test_simulated_ink_scores_as_each_window_would_alone(inks, stride, device, dtype):
    cube, labels = simulated_note(inks[1], 0, 0)
    points = torch.from_numpy(cube.transpose(1, 0, 2)[labels.T > 0]).to(device, dtype)
    starts = stride * np.arange(8)
    assert_same(torch.nn.functional.normalize(points, dim=1), starts, starts + 140, rtol=1e-4)

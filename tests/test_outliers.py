import json
from importlib.util import find_spec

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from inkml import ops

SCORES = ["lof", "cof", "inflo"]
BACKENDS = [
    "torch",
    "numba",
    "tree",
    pytest.param("faiss", marks=pytest.mark.skipif(not find_spec("faiss"), reason="no FAISS")),
]
each_score = pytest.mark.parametrize("name", SCORES)
seeds = st.integers(0, 10_000)


def cloud(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def tight_spectra(count):
    return torch.nn.functional.normalize(1 + 1e-3 * cloud(1, count, 33), dim=1).float()


@each_score
@pytest.mark.parametrize(("count", "k"), [(150, 20), (60, 1), (12, 20), (2, 5), (21, 20)])
def test_matches_plain_formulas(name, count, k, device, dtype):
    x = cloud(count, count, 5).to(dtype)
    result = getattr(ops, name)(x.to(device), k)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.cpu(), getattr(reference, name)(x.double().numpy(), k), rtol=1e-6)


@each_score
@pytest.mark.parametrize("backend", BACKENDS)
def test_ties_break_by_index(name, backend, device):
    x = np.random.default_rng(0).integers(100, 107, (300, 3))
    result = getattr(ops, name)(torch.from_numpy(x).to(device), 10, backend=backend)
    np.testing.assert_allclose(result.cpu(), getattr(reference, name)(x, 10), rtol=1e-6)


@pytest.mark.parametrize("k", [1, 20, 200])
@pytest.mark.parametrize("kind", ["cloud", "piles", "all equal", "far apart"])
def test_a_deep_tree_finds_the_same_neighbours(kind, k):
    x = cloud(0, 2, 1500, 3)
    x = {"cloud": x, "piles": x.round(), "all equal": 0 * x, "far apart": x + 100 * x.round()}[kind]
    mask = torch.arange(1500) < torch.tensor([[1500], [150]])
    found, expected = (ops.knn(x, k, mask, backend) for backend in ("tree", "numba"))
    torch.testing.assert_close(found, expected)


def test_lof_matches_scikit_learn():
    x = cloud(0, 800, 33)
    np.testing.assert_allclose(ops.lof(x), -LocalOutlierFactor(20).fit(x).negative_outlier_factor_, rtol=1e-8)


def test_elki_values(real_data):
    expected = json.loads((real_data / "elki/expected.json").read_text())
    cases = expected["asserted_by_elki"] + expected["derived_not_asserted_by_elki"]["cases"]
    checked = 0
    for case in cases:
        if case.get("m", 1) < 1:
            continue  # ELKI's pruning, which the paper does not have
        rows = np.loadtxt(real_data / "elki" / case["file"], dtype=str)
        scores = getattr(ops, case["method"].split(",")[0])(torch.from_numpy(rows[:, :-1].astype(float)), case["k"])
        factor = (case["k"] + 1) / case["k"] if case["method"] == "cof" else 1
        assert scores[case["row"]] * factor == pytest.approx(case["score"], abs=1e-6)
        if "m" not in case:
            assert roc_auc_score(rows[:, -1] == "Noise", scores) == pytest.approx(case["auc"], abs=1e-6)
        checked += 1
    assert checked == 5


@each_score
@given(seed=seeds, count=st.integers(2, 60), k=st.integers(1, 25))
def test_permutation(name, seed, count, k):
    x, order = cloud(seed, count, 4), np.random.default_rng(seed).permutation(count)
    torch.testing.assert_close(getattr(ops, name)(x[order], k), getattr(ops, name)(x, k)[order])


@each_score
@given(seed=seeds, k=st.integers(1, 25), levels=st.sampled_from([2, 5, 1000]))
def test_padding_and_batch_change_nothing(name, seed, k, levels):
    rng = np.random.default_rng(seed)
    x = torch.from_numpy(rng.integers(0, levels, (2, 3, 40, 3)) / 7)
    mask = torch.from_numpy(rng.random((2, 3, 40)) < rng.random((2, 3, 1)))
    together = getattr(ops, name)(x.where(mask[..., None], torch.nan), k, mask)
    assert (together[~mask] == 0).all()
    for at in np.ndindex(2, 3):
        torch.testing.assert_close(together[at][mask[at]], getattr(ops, name)(x[at][mask[at]], k))


@each_score
def test_a_pile_of_equal_points_raises_no_alarm_and_hides_no_outlier(name):
    x = (cloud(3, 400, 3) * 3).round()
    piled = torch.cat([x, torch.zeros(200, 3), torch.full((1, 3), 60.0)])
    scores = getattr(ops, name)(piled)
    assert scores[:-1].max() <= 1.5 * getattr(ops, name)(x).max()
    assert (scores[400:600] == 1).all()
    assert scores[-1] > 2 * scores[:-1].max()
    assert (getattr(ops, name)(torch.ones(50, 3)) == 1).all()


@each_score
def test_tiny_sets(name):
    assert getattr(ops, name)(torch.zeros(0, 3)).shape == (0,)
    assert getattr(ops, name)(torch.zeros(0, 5, 3)).shape == (0, 5)
    assert getattr(ops, name)(torch.rand(1, 3)).tolist() == [1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_tight_spectra_under_reduced_precision(backend, device):
    x = tight_spectra(400)
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            found = ops.knn(x.to(device), 20, backend=backend)
            scores = {name: getattr(ops, name)(x.to(device), backend=backend).cpu() for name in SCORES}
    finally:
        torch.set_float32_matmul_precision(previous)
    assert found.indices.tolist() == reference.neighbours(x.double().numpy(), 20)[1]
    for name in SCORES:
        np.testing.assert_allclose(scores[name], getattr(reference, name)(x.double().numpy(), 20), rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@given(seed=seeds, count=st.integers(1, 300), k=st.integers(1, 30), levels=st.sampled_from([1, 3, 1000]))
def test_back_ends_agree(backend, seed, count, k, levels):
    rng = np.random.default_rng(seed)
    x = torch.from_numpy(rng.integers(0, levels, (2, count, 4)) / 3)
    mask = torch.from_numpy(rng.random((2, count)) < 0.8)
    torch.testing.assert_close(ops.knn(x, k, mask, backend), ops.knn(x, k, mask, "torch"))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("scale", "gap"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e3)])
def test_the_compiled_search_is_exact_across_tiles_and_scales(scale, gap, threads, monkeypatch):
    """Sorted points bring nearer neighbours in tile after tile, and float32 cannot resolve far-off clusters."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    x = cloud(2, 2, 2300, 7).round(decimals=1).sort(1).values * scale + 100 * gap * (torch.arange(2300) % 2)[:, None]
    mask = torch.from_numpy(np.random.default_rng(0).random((2, 2300)) < 0.95)
    found = ops.knn(x, 30, mask, "numba")
    for own, keep, distances in zip(x, mask, found.distances, strict=True):
        expected = np.sort(cdist(own[keep], own[keep]))[:, 1:31]
        np.testing.assert_allclose(distances[keep], expected, rtol=1e-6)


def test_automatic_back_end_on_a_large_set(device):
    x = tight_spectra(5000).to(device)
    torch.testing.assert_close(ops.knn(x), ops.knn(x, backend="torch"))


def test_reverse_neighbours():
    x = cloud(0, 2, 50, 3)
    mask = torch.arange(50) < torch.tensor([[50], [4]])
    found = ops.reverse_knn(x, 5, mask)
    for b in range(2):
        near = reference.neighbours(x[b][mask[b]].numpy(), 5)[1]
        for p in range(50):
            listed = found.indices[b, found.offsets[b, p] : found.offsets[b, p + 1]]
            assert listed.tolist() == [q for q, row in enumerate(near) if p in row]


def score(name, x, mask=None):
    return ops.p2p_distance(x, mask=mask) if name == "p2p" else getattr(ops, name)(x, 4, mask)


with_p2p = pytest.mark.parametrize("name", [*SCORES, "p2p"])


@with_p2p
def test_gradients_match_finite_differences(name):
    x, mask = cloud(0, 3, 12, 2).requires_grad_(), torch.arange(12) < torch.tensor([[12], [9], [3]])
    torch.testing.assert_close(score(name, x, mask), score(name, x.detach(), mask))
    assert torch.autograd.gradcheck(lambda x: score(name, x, mask), x)


@with_p2p
def test_gradients_are_finite_at_piles_and_zero_at_padding(name, each_device, dtype):
    x, mask = (2 * cloud(1, 5, 30, 2)).round(), torch.arange(30) < torch.tensor([[30], [20], [30], [1], [0]])
    x[0, :10], x[2] = 0, 1
    x = x.where(mask[..., None], torch.nan).to(each_device, dtype).requires_grad_()
    scores = score(name, x, mask.to(each_device))
    gradient = torch.autograd.grad(scores.square().sum(), x)[0].cpu()
    torch.testing.assert_close(scores, score(name, x.detach(), mask.to(each_device)))
    assert gradient.isfinite().all()
    assert gradient[:2].any()
    assert not gradient[~mask].any()


@with_p2p
def test_numpy_arrays_and_deterministic_algorithms(name, device):
    x, mask = cloud(0, 2, 600, 3), np.arange(600) < np.array([[600], [400]])
    expected = score(name, x, torch.from_numpy(mask))
    awkward = x.numpy().astype(">f8")[..., ::-1]
    awkward.flags.writeable = False
    torch.testing.assert_close(score(name, awkward, mask), expected)
    torch.use_deterministic_algorithms(True)
    try:
        found = score(name, x.to(device).requires_grad_(), mask)
        found.sum().backward()
        windows = ops.window_scores(x[0].to(device), np.arange(3), np.arange(3) + 590, [name], 4)[name]
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(found.cpu(), expected)
    torch.testing.assert_close(windows[0].cpu(), score(name, x[0, :590]).max())


@each_score
def test_modules(name):
    x = cloud(0, 40, 3)
    assert torch.equal(getattr(ops, name.upper())(k=7)(x), getattr(ops, name)(x, 7))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": torch.zeros(5)}, r"\[\*, N, D\].*\[5\]"),
        ({"x": torch.zeros(5, 2), "mask": torch.ones(4, dtype=torch.bool)}, r"\[5\].*\[4\]"),
        ({"x": torch.full((5, 2), torch.nan)}, "NaN"),
        ({"x": torch.zeros(5, 2), "k": 0}, "k >= 1"),
        ({"x": torch.zeros(5, 2), "backend": "fast"}, "back end"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.lof(**arguments)

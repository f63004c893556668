import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from inkml import ops
from inkml.ops.clustering import _lloyd


def blobs(k, size=60, seed=0):
    rng = np.random.default_rng(seed)
    return torch.from_numpy((rng.normal(size=(k, 1, 5)) * 8 + rng.normal(size=(k, size, 5))).reshape(-1, 5))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_kmeans_matches_scikit_learn(k, device, dtype):
    x = blobs(k)
    ours, theirs = ops.kmeans(x.to(device, dtype), k, restarts=8), KMeans(k, n_init=8, random_state=0).fit(x)
    assert adjusted_rand_score(ours.labels.cpu(), theirs.labels_) == 1
    assert ours.inertia.item() == pytest.approx(theirs.inertia_, rel=1e-5)
    np.testing.assert_allclose(ours.centres[ours.labels].cpu(), theirs.cluster_centers_[theirs.labels_], atol=1e-4)


@given(seed=st.integers(0, 10_000), k=st.integers(1, 4), levels=st.sampled_from([1, 2, 4, 1000]))
def test_a_set_clusters_the_same_alone_and_padded_in_a_batch(seed, k, levels):
    rng = np.random.default_rng(seed)
    x = torch.from_numpy(rng.integers(0, levels, (4, 50, 2)) / 7)
    mask = torch.from_numpy(rng.random((4, 50)) < rng.random((4, 1)))
    together, p2p = ops.kmeans(x, k, mask), ops.p2p_distance(x, mask=mask)
    assert (together.labels[~mask] == -1).all()
    assert together.centres.isfinite().all()
    for b in range(4):
        assert torch.equal(together.labels[b, mask[b]], ops.kmeans(x[b, mask[b]], k).labels)
        torch.testing.assert_close(p2p[b], ops.p2p_distance(x[b, mask[b]]))


def test_the_generator_decides_and_the_global_one_is_left_alone():
    x, state = blobs(1, 300), torch.get_rng_state()
    runs = [ops.kmeans(x, 6, restarts=1, generator=torch.Generator().manual_seed(s)).labels for s in (1, 1, 2)]
    assert torch.equal(runs[0], runs[1])
    assert not torch.equal(runs[0], runs[2])
    assert ops.kmeans(x, 6, restarts=16).inertia < ops.kmeans(x, 6, restarts=1).inertia
    assert torch.equal(state, torch.get_rng_state())


def test_an_empty_cluster_is_refilled():
    lifted = torch.tensor([[[0.0, 1], [1, 1], [10, 1], [11, 1]]]).double()
    weights, stranded = torch.ones(1, 1, 4).double(), torch.tensor([[[[5.0], [100.0]]]]).double()
    centres = _lloyd(lifted.mT, weights, weights @ lifted, stranded, torch.zeros(1, 1), 20)
    assert sorted(centres.flatten().tolist()) == [0.5, 10.5]


def test_p2p_takes_any_labels():
    x, labels = torch.tensor([[0.0], [1.0], [5.0], [7.0], [99.0]]), torch.tensor([7, -2, 7, 3, 3])
    assert ops.p2p_distance(x, labels, torch.arange(5) < 4) == (1 + 1 + 2 + 2) / 4


def test_p2p_matches_the_formula(device):
    x = blobs(1, 500)
    labels = ops.kmeans(x, restarts=1).labels
    expected = reference.p2p(x.numpy(), labels.numpy())
    assert ops.p2p_distance(x.to(device)).item() == pytest.approx(expected)
    assert ops.p2p_distance(x, 1 - labels).item() == pytest.approx(expected)
    assert ops.p2p_distance(torch.ones(9, 2)) == 0


def test_schwarz_switches_where_equation_1_does():
    x = blobs(2)
    one = (x - x.mean(0)).norm(dim=1).mean()
    two = (x.view(2, 60, 5) - x.view(2, 60, 5).mean(1, keepdim=True)).norm(dim=2).mean()
    critical = float(one - two) / (5 * np.log(120))
    assert [ops.schwarz(x, critical * factor).item() for factor in (0.999, 1.001)] == [2, 1]
    assert ops.window_scores(x, [0], [120], ["schwarz"])["schwarz"].item() == pytest.approx(critical)
    assert ops.schwarz(blobs(4), 0.02, max_k=6, restarts=8) == 4

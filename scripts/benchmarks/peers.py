"""The usual ways to score one set of points, each with its library's fastest settings."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
Peer = Callable[[np.ndarray, int], np.ndarray]


def _sklearn_search(algorithm: str, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=torch.get_num_threads()).fit(x).kneighbors()


def _faiss_search(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    squared, indices = faiss.knn(x, x, k + 1)
    return np.sqrt(squared[:, 1:].clip(0)), indices[:, 1:]


def _lof(search: Search, x: np.ndarray, k: int) -> np.ndarray:
    distances, indices = search(x, k)
    reach = np.maximum(distances, distances[:, -1][indices]).mean(1)
    return (1 / reach)[indices].mean(1) * reach


def _inflo(search: Search, x: np.ndarray, k: int) -> np.ndarray:
    distances, indices = search(x, k)
    density, own = 1 / distances[:, -1], np.arange(len(x))
    if len(x) < 2000:
        space = np.zeros((len(x), len(x)), bool)
        space[own[:, None], indices] = True
        one_way = ~space[indices, own[:, None]]
    else:
        one_way = (indices[indices] != own[:, None, None]).all(2)
    targets, sources = indices[one_way], one_way.nonzero()[0]
    total = density[indices].sum(1) + np.bincount(targets, density[sources], len(x))
    return total / (k + np.bincount(targets, minlength=len(x))) / density


def _sklearn_p2p(x: np.ndarray, k: int) -> np.ndarray:
    from scipy.spatial.distance import cdist
    from sklearn.cluster import KMeans

    labels = KMeans(2, n_init=1, random_state=0).fit(x).labels_
    gaps = cdist(x[labels == 0], x[labels == 1], "sqeuclidean")
    return np.sqrt(np.concatenate([gaps.min(0), gaps.min(1)])).mean(keepdims=True)


def _pyod_cof(x: np.ndarray, k: int) -> np.ndarray:
    from pyod.models.cof import COF

    return COF(n_neighbors=k).fit(x).decision_scores_


def loop_peers(score: str, dimensions: int, with_faiss: bool) -> dict[str, Peer]:
    """Those that are installed. scikit-learn, the reference, comes first."""
    peers: dict[str, Peer] = {}
    if score == "cof":
        return {"PyOD": _pyod_cof} if find_spec("pyod") else {}
    searches: dict[str, Search] = {}
    if find_spec("sklearn"):
        import sklearn

        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
        peers = {"scikit-learn + SciPy": _sklearn_p2p}
        searches["scikit-learn"] = partial(_sklearn_search, "kd_tree" if dimensions < 8 else "brute")
    if with_faiss and find_spec("faiss"):
        searches["FAISS"] = _faiss_search
    if score == "p2p":
        return peers
    return {name: partial({"lof": _lof, "inflo": _inflo}[score], search) for name, search in searches.items()}


def plain_torch(score: str, x: torch.Tensor, k: int) -> torch.Tensor:
    """``cdist`` and ``topk`` on ``[B, N, D]`` sets of one size."""
    gaps = torch.cdist(x, x)
    if score == "p2p":
        centres = x[:, [0, -1]]
        for _ in range(100):
            labels = torch.cdist(x, centres).argmin(2)
            members = torch.stack([labels == 0, labels == 1], 1).to(x.dtype)
            centres, before = members @ x / members.sum(2, keepdim=True), centres
            if (centres - before).square().sum((1, 2)).max() < 1e-4 * x.var(1).mean():
                break
        return gaps.masked_fill_(labels[:, None] == labels[..., None], torch.inf).amin(2).mean(1, keepdim=True)
    distances, indices = (each[..., 1:] for each in gaps.topk(k + 1, largest=False))

    def at_neighbours(values: torch.Tensor) -> torch.Tensor:
        return values.gather(1, indices.flatten(1)).view_as(distances)

    radius = distances[..., -1]
    if score == "lof":
        reach = torch.maximum(distances, at_neighbours(radius)).mean(2)
        return at_neighbours(1 / reach).mean(2) * reach
    one_way = (distances > at_neighbours(radius) * (1 + 1e-6)).to(x.dtype)
    targets, nothing = indices.flatten(1), torch.zeros_like(radius)
    total = at_neighbours(1 / radius).sum(2) + nothing.scatter_add(1, targets, (one_way / radius[..., None]).flatten(1))
    return total / (k + nothing.scatter_add(1, targets, one_way.flatten(1))) * radius

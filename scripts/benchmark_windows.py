"""Time the window scan beside a per-window loop over the usual libraries, one thread each.

python scripts/benchmark_windows.py CUBE.mat [--stride 1] [--k 20] [--device cuda]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from pyod.models.cof import COF
from scipy.io import loadmat
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from threadpoolctl import threadpool_limits

from inkml.ops import window_scores


def peer_p2p(x: np.ndarray, k: int) -> float:
    labels = KMeans(2, n_init=1, random_state=0).fit(x).labels_
    gaps = cdist(x[labels == 0], x[labels == 1])
    return (gaps.min(0).sum() + gaps.min(1).sum()) / len(x)


def peer_lof(x: np.ndarray, k: int) -> float:
    return -LocalOutlierFactor(k).fit(x).negative_outlier_factor_.min()


def peer_inflo(x: np.ndarray, k: int) -> float:
    distances, indices = NearestNeighbors(n_neighbors=k).fit(x).kneighbors()
    space = np.zeros((len(x), len(x)), bool)
    np.put_along_axis(space, indices, True, 1)
    space |= space.T
    return (space @ (1 / distances[:, -1]) / space.sum(1) * distances[:, -1]).max()


def peer_cof(x: np.ndarray, k: int) -> float:
    return COF(n_neighbors=k).fit(x).decision_scores_.max()


PEERS = {"p2p": peer_p2p, "lof": peer_lof, "inflo": peer_inflo, "cof": peer_cof}


def best_time(work: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", help="MATLAB file whose HSI variable has paper set to zero")
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--k", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scores", nargs="+", default=list(PEERS), choices=PEERS)
    options = parser.parse_args()

    cube = loadmat(options.cube)["HSI"]
    columns, rows = np.nonzero(cube.any(2).T)
    points = cube[rows, columns].astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    left = np.arange(0, cube.shape[1] - 99, options.stride)
    starts, stops = columns.searchsorted(left), columns.searchsorted(left + 100)
    tensor = torch.from_numpy(points).to(options.device)

    def ours(name: str) -> np.ndarray:
        return window_scores(tensor, starts, stops, [name], options.k)[name].cpu().numpy()

    def theirs(name: str) -> np.ndarray:
        return np.array([PEERS[name](points[a:b], options.k) for a, b in zip(starts, stops, strict=True)])

    torch.set_num_threads(1)
    print(f"{len(left)} windows\n| score | peer, ms a window | inkml, ms a window | ratio | windows within 0.1% |")
    print("|---|---|---|---|---|")
    with threadpool_limits(1):
        for name in options.scores:
            peer_time, expected = best_time(partial(theirs, name), 1 if name == "cof" else 3)
            our_time, found = best_time(partial(ours, name), 5)
            # P2P depends on the k-means start, and PyOD chains COF in another order: only the others must agree.
            if name in ("lof", "inflo"):
                np.testing.assert_allclose(found, expected, rtol=1e-2)
            peer_ms, our_ms = 1e3 * peer_time / len(left), 1e3 * our_time / len(left)
            agreeing = np.isclose(found, expected, rtol=1e-3).mean()
            print(f"| {name} | {peer_ms:.2f} | {our_ms:.3f} | {peer_ms / our_ms:.1f}x | {agreeing:.0%} |")


if __name__ == "__main__":
    main()

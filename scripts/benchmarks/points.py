"""Cases for `inkml.ops`: sliding windows, batches of sets, and one large set."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.contest import Bench, Case, Contest, Skip, close
from benchmarks.peers import loop_peers, plain_torch
from inkml import ops

WIDTH = 100
# K-means may start elsewhere, PyOD chains COF in another order, and near ties may fall the other way in float32.
CHECKS = {"p2p": close(0.05, 0.6), "cof": close(0.3, 0.9), "lof": close(1e-3, 0.98), "inflo": close(1e-3, 0.95)}


def _plain(score: str, sets: list[torch.Tensor], k: int) -> np.ndarray:
    return torch.cat([plain_torch(score, each, k).flatten() for each in sets]).cpu().numpy()


def _windows(score: str, cube: dict | None, bench: Bench, stride: int = 1, k: int = 20) -> Contest:
    if cube is None and bench.data is None:
        raise Skip("no real data")
    pixels = inputs.real_cube(bench) if cube is None else inputs.simulated_cube(**cube)
    points, columns = inputs.ink_spectra(pixels)
    left = np.arange(0, pixels.shape[1] - WIDTH + 1, stride)
    starts, stops = columns.searchsorted(left), columns.searchsorted(left + WIDTH)
    tensor, usable = torch.from_numpy(points).to(bench.device), np.flatnonzero(stops - starts > k + 1)
    most = 16 if score == "cof" else len(left) if cube is None and k == 20 else 64
    sample = usable[:: -(-len(usable) // most)]
    windows = [slice(starts[at], stops[at]) for at in sample]
    peers = {
        name: lambda peer=peer: [peer(points[each], k).max() for each in windows]
        for name, peer in loop_peers(score, points.shape[1], stride >= WIDTH).items()
    }
    if stride >= WIDTH and score != "cof":
        peers["cdist + topk"] = lambda: [float(plain_torch(score, tensor[None, each], k).max()) for each in windows]
    return Contest(
        lambda: ops.window_scores(tensor, starts, stops, [score], k)[score].cpu().numpy(),
        peers,
        lambda ours, theirs: "" if theirs is None else CHECKS[score](ours[sample], theirs),
        len(left),
        len(sample),
    )


def _equal_windows(bench: Bench) -> Contest:
    """Windows of one size, which is all that a plain batch can take."""
    points = torch.from_numpy(inputs.ink_spectra(inputs.simulated_cube(times=10))[0]).to(bench.device)
    points = points.repeat(20 if bench.device.type == "cuda" else 1, 1)  # 200 lines, so that a GPU has work to do
    starts, sets = torch.arange(0, len(points) - 559, 6), points.unfold(0, 560, 6).mT
    sets = sets[: 4096 if bench.device.type == "cuda" else 64]
    parts = sets.split(1024 if bench.device.type == "cuda" else 1)
    return Contest(
        lambda: [each.cpu() for each in ops.window_scores(points, starts, starts + 560, ["p2p", "inflo"]).values()],
        {"cdist + topk": lambda: [_plain(score, list(parts), 20) for score in ("p2p", "inflo")]},
        lambda ours, theirs: CHECKS["inflo"](ours[1][: len(sets)], theirs[1].reshape(len(sets), -1).max(1)),
        len(starts),
        len(sets),
    )


def _scattered(count: int, bands: int) -> np.ndarray:
    """Ink spectra, repeated with fresh noise until there are ``count``."""
    points, rng = inputs.ink_spectra(inputs.simulated_cube(bands, times=3))[0], np.random.default_rng(inputs.SEED)
    return points[rng.integers(len(points), size=count)] + rng.normal(0, 0.004, (count, bands)).astype(np.float32)


def _sets(score: str, count: int, size: int, bands: int, k: int, bench: Bench) -> Contest:
    sets = _scattered(count * size, bands).reshape(count, size, bands)
    tensor = torch.from_numpy(sets).to(bench.device)
    function = ops.p2p_distance if score == "p2p" else partial(getattr(ops, score), k=k)
    peers = {
        name: lambda peer=peer: np.concatenate([peer(each, k) for each in sets])
        for name, peer in loop_peers(score, bands, count > 1).items()
    }
    if count > 1:
        peers["cdist + topk"] = partial(_plain, score, [tensor], k)
        if bench.device.type == "cpu":  # a few sets at a time stay in cache
            peers["cdist + topk, in parts"] = partial(_plain, score, tensor.split(1 + 400_000 // size**2), k)
    return Contest(
        lambda: function(tensor).cpu().numpy(),
        peers,
        CHECKS[score] if peers else None,
        count,
        warm_up=lambda: function(tensor[:, :5000]),
    )


def window_cases() -> Iterator[Case]:
    for score, least in {"p2p": 15, "lof": 20, "inflo": 15, "cof": 80}.items():
        yield Case(f"{score}, real cube", "API", "window", partial(_windows, score, None), least)
        yield Case(f"{score}, real cube, stride 10", "API", "window", partial(_windows, score, None, stride=10), 5)
    yield Case("cof, 33 bands", "API", "window", partial(_windows, "cof", {}))
    variants: dict[str, tuple[dict | None, dict]] = {
        "real cube, stride 100": (None, {"stride": 100}),
        "real cube, k = 5": (None, {"k": 5}),
        "real cube, k = 100": (None, {"k": 100}),
        **{f"{bands} bands": ({"bands": bands}, {}) for bands in (3, 33, 149)},
        "thin strokes": ({"nib": 0.6}, {}),
        "thick strokes": ({"nib": 2.0}, {}),
        "10x as long": ({"times": 10}, {}),
        **{f"10x as long, stride {stride}": ({"times": 10}, {"stride": stride}) for stride in (10, 100)},
    }
    for name, (cube, options) in variants.items():
        for score in ("lof", "inflo") if "k" in options else ("p2p", "lof", "inflo"):
            target = 2 if options.get("stride") == WIDTH else None
            yield Case(f"{score}, {name}", "API", "window", partial(_windows, score, cube, **options), target)
    yield Case("p2p + inflo, windows of 560 points", "API", "window", _equal_windows, 5, least_gpu_rate=200_000)


def batch_cases() -> Iterator[Case]:
    shapes = [(40, 500, 3, 20), (40, 500, 33, 20), (40, 500, 149, 20), (40, 500, 33, 5), (40, 500, 33, 100)]
    for count, size, bands, k in (*shapes, (400, 64, 33, 20), (400, 500, 33, 20)):
        for score in ("p2p", "lof", "inflo") if k == 20 else ("lof", "inflo"):
            name = f"{score}, {count} sets of {size} x {bands}" + f", k = {k}" * (k != 20)
            yield Case(name, "API", "set", partial(_sets, score, count, size, bands, k), 2)


def large_cases() -> Iterator[Case]:
    for size in (10_000, 100_000):
        for bands in (3, 33, 149):
            for score in ("lof", "inflo"):
                make = partial(_sets, score, 1, size, bands, 20)
                yield Case(
                    f"{score}, one set of {size:,} x {bands}",
                    "API",
                    "set",
                    make,
                    2 if (score, size, bands) == ("lof", 100_000, 3) else 1,
                    2000,
                )

"""Timing inkml beside its peers, each case in a fresh process."""

import ctypes
import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

ENOUGH_SECONDS, MOST_REPEATS = 1.0, 7
SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Bench:
    device: torch.device
    threads: int
    data: Path | None  # real data; without it every input is simulated
    scratch: Path


class Skip(Exception):
    """The case cannot run here, and why."""


@dataclass(frozen=True)
class Contest:
    """``ours`` does ``units`` of work, and each peer ``peer_units`` of the same."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    check: Callable[[Any, Any], str] | None = None  # given both outputs: how well they agree, or an AssertionError
    units: int = 1
    peer_units: int | None = None
    warm_up: Callable[[], Any] | None = None  # by default a whole run
    in_subprocess: bool = False


class Case(NamedTuple):
    name: str
    interface: str
    unit: str
    make: Callable[[Bench], Contest]
    least_ratio: float | None = None
    most_megabytes: float | None = None
    least_gpu_rate: float | None = None  # units a second, set for an H100


def close(rtol: float, share: float = 1.0) -> Callable[[Any, Any], str]:
    """A check that at least ``share`` of the values agree."""

    def check(ours: Any, theirs: Any) -> str:
        agreeing = np.isclose(np.ravel(ours), np.ravel(theirs), rtol, 1e-9).mean()
        assert agreeing >= share, f"only {agreeing:.2%} of values agree within {rtol:g}"
        return f"{100 * agreeing:.4g}% within {rtol:g}"

    return check


def as_ratio(ratio: float) -> str:
    return f"{ratio:.3g}x as fast" if ratio >= 1 else f"{1 / ratio:.3g}x as long"


def _best_time(work: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < MOST_REPEATS and (sum(times) < ENOUGH_SECONDS or (len(times) < 3 and times[0] < 4)):
        began = time.perf_counter()
        output = work()  # always ends by fetching its result from the device
        times.append(time.perf_counter() - began)
    return min(times), output


def _adopt_orphans() -> None:
    """A scan's workers outlive it by a moment, and their memory counts only if they end as our descendants."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _peak_megabytes(of_subprocess: bool) -> float:
    with suppress(ChildProcessError):
        while of_subprocess and os.waitpid(-1, os.WNOHANG)[0]:
            pass
    peak = resource.getrusage(resource.RUSAGE_CHILDREN if of_subprocess else resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(case: Case, bench: Bench) -> dict[str, Any]:
    import cv2
    from threadpoolctl import threadpool_limits

    row: dict[str, Any] = {"case": case.name, "interface": case.interface, "unit": case.unit}
    try:
        contest = case.make(bench)
    except Skip as reason:
        return row | {"skipped": str(reason)}
    if contest.in_subprocess:
        _adopt_orphans()
    torch.set_num_threads(bench.threads)
    cv2.setNumThreads(bench.threads)
    with threadpool_limits(bench.threads):
        (contest.warm_up or contest.ours)()
        seconds, ours = _best_time(contest.ours)
        row |= {"ms": 1e3 * seconds / contest.units, "peak MB": _peak_megabytes(contest.in_subprocess)}
        if bench.device.type == "cuda":
            row["GPU MB"] = torch.cuda.max_memory_allocated(bench.device) / 1e6
        peers = {name: _best_time(work) for name, work in contest.peers.items()}
    row["peers, ms"] = {name: 1e3 * each[0] / (contest.peer_units or contest.units) for name, each in peers.items()}
    if peers:
        row["peer"] = min(peers, key=lambda name: peers[name][0])
        row["ratio"] = row["peers, ms"][row["peer"]] / row["ms"]
    if case.least_gpu_rate and bench.device.type == "cuda":
        row |= {"target": f"{case.least_gpu_rate:,.0f} a second", "met": 1e3 / row["ms"] >= case.least_gpu_rate}
    elif case.least_ratio and peers:
        row["target"] = as_ratio(case.least_ratio)
        row["met"] = row["ratio"] >= case.least_ratio and row["peak MB"] < (case.most_megabytes or np.inf)
    try:  # the first peer is the reference
        row["outputs"] = contest.check(ours, next(iter(peers.values()), (0, None))[1]) if contest.check else ""
    except AssertionError as error:
        row |= {"outputs": f"WRONG: {error}", "wrong": True}
    return row

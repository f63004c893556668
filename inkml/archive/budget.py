"""A threshold that fits a review budget, from a user's own results."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from inkml.archive.results import read_records, results_file
from inkml.io.tables import read_table
from inkml.records import InputError, verdict_of
from inkml.report.index import write_index
from inkml.settings import SettingsError

FORMAT = 1
BUDGETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
ANSWERS = dict.fromkeys(("1", "1.0", "true", "yes", "y"), True) | dict.fromkeys(("0", "0.0", "false", "no", "n"), False)


def threshold_for(scores: np.ndarray, rate: float) -> float:
    """The lowest of ``scores`` that at most ``rate`` of them exceed.

    >>> threshold_for(np.arange(10.0), 0.25)
    7.0
    """
    return float(np.sort(scores)[-1 - math.floor(rate * len(scores) + 1e-9)])


def calibrate(results: Path, rate: float, labels: Path | None = None) -> dict:
    """Write ``calibrated.jsonl``, ``calibrated.html`` and ``calibration.json``. The results stay as they are."""
    if not 0 < rate < 1:
        raise SettingsError(f"--alert-rate must lie between 0 and 1, got {rate}")
    results = results_file(results)
    pages, models = [], set()
    for record in read_records(results):
        pages.append((record["path"], record["page"], record["score"]))
        models.add(json.dumps(record.get("model"), sort_keys=True))
    scores = np.array([score for *_, score in pages if score is not None])
    if len(models) > 1:
        raise InputError(f"{results}: mixes results of {len(models)} models or settings, whose scores do not compare")
    if len(scores) * rate < 1 - 1e-9:
        raise InputError(
            f"{results}: {len(scores)} judged pages are too few; a rate of {rate} needs {math.ceil(1 / rate)}"
        )

    threshold = threshold_for(scores, rate)
    summary = {
        "format": FORMAT,
        "alert_rate": rate,
        "threshold": threshold,
        "alerts": int((scores > threshold).sum()),
        "judged": len(scores),
        "not_judged": len(pages) - len(scores),
    }
    if labels is not None:
        summary["budgets"] = _recall(_altered_scores(labels, pages), scores, sorted({*BUDGETS, rate}))  # type: ignore[assignment]
    target = results.with_name("calibrated.jsonl")
    with (partial := target.with_suffix(".partial")).open("w", encoding="utf-8") as stream:
        stream.writelines(f"{json.dumps(record)}\n" for record in _with_threshold(results, threshold))
    partial.replace(target)
    write_index(read_records(target), target.with_suffix(".html"))
    results.with_name("calibration.json").write_text(json.dumps(summary, indent=2) + "\n")
    return summary


def _with_threshold(results: Path, threshold: float) -> Iterator[dict]:
    for record in read_records(results):
        if record["score"] is not None:
            record["verdict"] = verdict_of(record["score"], record.get("score_between_lines") or 0, threshold)
        record.setdefault("model", {}).setdefault("settings", {})["threshold"] = threshold
        yield record


def _altered_scores(labels: Path, pages: list[tuple[str, int, float | None]]) -> np.ndarray:
    """The highest score of each file or page that is labelled as altered; one that was not judged counts as missed."""
    by_path: dict[Path, dict[int, float]] = {}
    for name, number, score in pages:
        by_path.setdefault(Path(name).resolve(), {})[number] = -math.inf if score is None else score
    altered = {}
    for row in read_table(labels, ("path", "altered")):
        answer = ANSWERS.get(row.cells["altered"].lower().replace(",", "."))
        if answer is None:
            raise row.error(f"altered is {row.cells['altered']!r}; expected 1 or 0, yes or no, true or false")
        path = next((p for p in (row.path("path").resolve(), Path(row.cells["path"]).resolve()) if p in by_path), None)
        page = row.page() if row.cells.get("page") else None
        if path is None or (page is not None and page not in by_path[path]):
            raise row.error(f"{row.cells['path']} is not among the results")
        if answer:
            altered[path, page] = max(by_path[path].values()) if page is None else by_path[path][page]
    if not altered:
        raise InputError(f"{labels}: no page is labelled as altered, so there is no recall to measure")
    return np.array(list(altered.values()))


def _recall(altered: np.ndarray, scores: np.ndarray, rates: list[float]) -> list[dict]:
    thresholds = {rate: threshold_for(scores, rate) for rate in rates}
    return [
        {
            "alert_rate": rate,
            "threshold": limit,
            "alerts": int((scores > limit).sum()),
            "recall": float((altered > limit).mean()),
        }
        for rate, limit in thresholds.items()
    ]

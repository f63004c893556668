"""Thresholds that fit a review budget, from a user's own results."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from inkml.archive.labels import Label, read_labels
from inkml.archive.lists import (
    CALIBRATED,
    CALIBRATED_INDEX,
    CALIBRATION,
    CALIBRATION_FORMAT,
    INDEX,
    model_key,
    scores_key,
    uncalibrated,
    write_lists,
)
from inkml.archive.outputs import check_replaceable, replacing
from inkml.archive.results import RESULTS, read_records, threshold_of
from inkml.records import InputError
from inkml.settings import SettingsError

BUDGETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)


def threshold_for(scores: np.ndarray, rate: float) -> float:
    """The lowest of ``scores`` that at most ``rate`` of them exceed.

    >>> threshold_for(np.arange(10.0), 0.25)
    7.0
    """
    return float(np.sort(scores)[-1 - math.floor(rate * len(scores) + 1e-9)])


def calibrate(results: Path, rate: float, labels: Path | None = None) -> dict[str, Any]:
    """Write ``calibration.json`` and ``calibrated.jsonl``, and flag the folder's lists and reports accordingly.

    Scans and cubes get a threshold each. A kind with too few pages for the rate keeps the one it was scanned with.
    """
    if not 0 < rate < 1:
        raise SettingsError(f"--alert-rate must lie between 0 and 1, got {rate}")
    results = uncalibrated(results)
    folder = results.parent
    check_replaceable(folder / CALIBRATION, folder / CALIBRATED, folder / CALIBRATED_INDEX)
    if (folder / RESULTS).exists():
        check_replaceable(folder / INDEX)
    by_kind, scanned_with, models, pages, model = defaultdict(list), {}, set(), 0, None
    for record in read_records(results):
        pages += 1
        if record.get("model", {}) != model:
            models.add(model_key(model := record.get("model", {})))
        if record["score"] is not None:
            by_kind[record["kind"]].append(record["score"])
            scanned_with[record["kind"]] = threshold_of(record)
    if len(models) > 1:
        raise InputError(f"{results}: mixes results of {len(models)} models or settings, whose scores do not compare")
    scores = {kind: np.array(own) for kind, own in sorted(by_kind.items(), key=lambda each: -len(each[1]))}
    chosen = {kind: own for kind, own in scores.items() if len(own) * rate >= 1 - 1e-9}
    if not chosen:
        counts = " and ".join(f"{len(own)} judged {kind}s" for kind, own in scores.items()) or "0 judged pages"
        raise InputError(f"{results}: {counts} are too few; a rate of {rate} needs {math.ceil(1 / rate)} of one kind")

    def at_rate(share: float) -> dict[str, Any]:
        limits = scanned_with | {kind: threshold_for(own, share) for kind, own in chosen.items()}
        kinds = {
            kind: {"threshold": limits[kind], "alerts": int((own > limits[kind]).sum()), "judged": len(own)}
            | {"is_calibrated": kind in chosen}
            for kind, own in scores.items()
        }
        alerts = sum(each["alerts"] for each in kinds.values())
        return {"alert_rate": share, "threshold": limits[next(iter(scores))], "alerts": alerts, "kinds": kinds}

    judged = np.concatenate(list(scores.values()))
    summary = {"format": CALIBRATION_FORMAT, **at_rate(rate), "judged": len(judged), "not_judged": pages - len(judged)}
    summary |= {
        "results": results.name,
        "model": models.pop(),
        "scores": scores_key(judged),
    }
    if labels is not None:
        known = read_labels(labels, results)
        altered = sum(label.altered for label in known.labels)
        summary["labels"] = {"altered": altered, "not_altered": len(known.labels) - altered, "outdated": known.outdated}
        summary["labels"]["unlabelled_pages"] = pages - len(known.pages)
        summary["budgets"] = [_measured(at_rate(share), known.labels) for share in sorted({*BUDGETS, rate})]
    with replacing(folder / CALIBRATION) as partial:
        partial.write_text(json.dumps(summary, indent=2) + "\n")
    write_lists(folder)
    return summary


def _measured(budget: dict[str, Any], labels: list[Label]) -> dict[str, Any]:
    """A label on a whole file counts once, and as flagged if any page is. A page that was not judged is missed."""
    limits = {kind: each["threshold"] for kind, each in budget["kinds"].items()}
    alerts = np.array([sum(score > limits.get(kind, 0) for kind, score in label.pages) for label in labels], int)
    altered = np.array([label.altered for label in labels], bool)
    found, false_alarms = (int((alerts[chosen] > 0).sum()) for chosen in (altered, ~altered))

    def share(part: int, whole: int) -> float | None:
        return part / int(whole) if whole else None

    return budget | {
        "found": found,
        "false_alarms": false_alarms,
        "recall": share(found, altered.sum()),
        "precision": share(found, found + false_alarms),
        "false_alarm_rate": share(false_alarms, (~altered).sum()),
        "unlabelled_alerts": budget["alerts"] - int(alerts.sum()),
    }

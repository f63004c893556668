"""Time each feature beside its peers, check that the outputs agree, and record peak memory.

Real inputs come from the folder that INKML_DATA names; all others are simulated. The exit status is 1 if an
output is wrong.
"""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import archive, pages, points, training
from benchmarks.contest import Bench, Case, as_ratio, measure
from inkml.ops.devices import resolve_device

GROUPS = {
    "windows": points.window_cases,
    "batches": points.batch_cases,
    "large": points.large_cases,
    "words": pages.word_cases,
    "pages": pages.page_cases,
    "commands": pages.command_cases,
    "training": training.training_cases,
    "archive": archive.archive_cases,
}
SELECTIONS = {
    "headline": r"real cube(, stride 10)?$|lof, one set of 100,000 x 3$|^cheques, file|^full page|^phone photo",
    # One case of each kind, and the three that have a target on a GPU.
    "brief": "(cof|p2p), 33 bands$|windows of 560|lof, 400 sets of 500|lof, one set of 100,000 x 33|85 words|^cheques"
    "|full page, 120|adaptive, 33|one cheque|all folds",
}
COLUMNS = ("case", "interface", "inkml, ms", "a second", "fastest peer, ms", "ratio", "target", "peak MB", "outputs")


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def cells(row: dict[str, Any]) -> list[str]:
    if "ms" not in row:
        return [row["case"], row["interface"], *[""] * 6, row.get("outputs") or f"skipped: {row['skipped']}"]
    return [
        row["case"],
        row["interface"],
        f"{rounded(row['ms'])} a {row['unit']}",
        rounded(1e3 / row["ms"]),
        f"{row['peer']}, {rounded(row['peers, ms'][row['peer']])}" if "peer" in row else "",
        as_ratio(row["ratio"]) if "peer" in row else "",
        f"{row['target']}, {'met' if row['met'] else 'MISSED'}" if "target" in row else "",
        f"{row['peak MB']:.0f}" + (f" + {row['GPU MB']:.0f} on the GPU" if "GPU MB" in row else ""),
        row["outputs"],
    ]


def _measured_apart(case: Case, bench: Bench, context: Any) -> dict[str, Any]:
    """In a fresh process. A case that fails does not stop the rest."""
    try:
        with ProcessPoolExecutor(1, context) as fresh:
            return fresh.submit(measure, case, bench).result()
    except Exception as error:
        traceback.print_exception(error)
        return {"case": case.name, "interface": case.interface, "wrong": True, "outputs": f"FAILED: {error!r}"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; by default all but the last"
    )
    parser.add_argument(
        "--match", metavar="REGEX", default="", help="of the cases' names; or 'headline' or 'brief'; by default all"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for inkml and its peers alike; 1, or all beside a GPU")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every peer's time here")
    options = parser.parse_args()
    if unknown := set(options.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    device, data = resolve_device(options.device), os.environ.get("INKML_DATA")
    threads = options.threads or (1 if device.type == "cpu" else os.cpu_count() or 1)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__"])
    rows, match = [], SELECTIONS.get(options.match, options.match)
    print(f"{device}, {threads} thread(s), {'real and ' if data else ''}simulated data")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["INKML_CACHE"] = scratch  # every run starts with none
        bench = Bench(device, threads, Path(data).resolve() if data else None, Path(scratch))
        for group in options.groups or list(GROUPS)[:-1]:
            cases = [case for case in GROUPS[group]() if re.search(match, case.name)]
            if cases:
                print(f"\n## {group}\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
            for case in cases:
                rows.append(_measured_apart(case, bench, context))
                print(f"| {' | '.join(cells(rows[-1]))} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any("wrong" in row for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())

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
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import archive, pages, points, training
from benchmarks.contest import Bench, measure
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
#: One case of each kind, for a quick look.
BRIEF = (
    "cof, real cube|(p2p|lof|inflo), 33 bands$|windows of 560|400 sets of 500|100,000 x 33|85 words|^cheques|dense A4"
    "|adaptive, 33|one cheque|all folds|three MLPs"
)
COLUMNS = ("case", "interface", "inkml, ms", "fastest peer, ms", "ratio", "target", "peak MB", "outputs")


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def cells(row: dict[str, Any]) -> list[str]:
    if "skipped" in row:
        return [row["case"], row["interface"], *[""] * 5, f"skipped: {row['skipped']}"]
    return [
        row["case"],
        row["interface"],
        f"{rounded(row['ms'])} a {row['unit']}",
        f"{row['peer']}, {rounded(row['peers, ms'][row['peer']])}" if "peer" in row else "",
        f"{row['ratio']:.3g}x" if "peer" in row else "",
        f"{row['target']}x, {'met' if row['met'] else 'MISSED'}" if "target" in row else "",
        f"{row['peak MB']:.0f}" + (f" + {row['GPU MB']:.0f} on the GPU" if "GPU MB" in row else ""),
        row["outputs"],
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; by default all but the last"
    )
    parser.add_argument("--match", metavar="REGEX", help="of the cases' names; by default all, or on a GPU 'brief'")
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
    rows, match = [], options.match or ("" if device.type == "cpu" else "brief")
    print(f"{device}, {threads} thread(s), {'real and ' if data else ''}simulated data")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["INKML_CACHE"] = scratch  # every run starts with none
        bench = Bench(device, threads, Path(data).resolve() if data else None, Path(scratch))
        for group in options.groups or list(GROUPS)[:-1]:
            print(f"\n## {group}\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
            for case in (
                case for case in GROUPS[group]() if re.search(BRIEF if match == "brief" else match, case.name)
            ):
                with ProcessPoolExecutor(1, context) as fresh:
                    rows.append(fresh.submit(measure, case, bench).result())
                print(f"| {' | '.join(cells(rows[-1]))} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any("wrong" in row for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())

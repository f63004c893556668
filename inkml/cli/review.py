"""The commands that follow a scan: calibrate, export and report. Each imports what it needs only when it runs."""

import json
from argparse import Namespace, _SubParsersAction
from pathlib import Path


def add_parsers(commands: _SubParsersAction) -> None:
    calibrating = commands.add_parser("calibrate", help="choose a threshold that fits a review budget")
    calibrating.add_argument("results", type=Path, metavar="RESULTS", help="results.jsonl, or its folder")
    calibrating.add_argument(
        "--alert-rate", type=float, required=True, metavar="R", help="share of judged pages to flag"
    )
    calibrating.add_argument("--labels", type=Path, metavar="CSV", help="path,altered: also report recall")
    calibrating.add_argument("--json", action="store_true", help="print the summary as JSON")
    calibrating.set_defaults(run=calibrate)

    exporting = commands.add_parser("export", help="write results as CSV or Parquet")
    exporting.add_argument("results", type=Path, metavar="RESULTS", help="results.jsonl, or its folder")
    exporting.add_argument("target", type=Path, metavar="FILE", help="ends in .csv or .parquet")
    exporting.add_argument(
        "--regions", action="store_true", help="one row a region, for correcting and passing to scan"
    )
    exporting.add_argument("--force", action="store_true", help="replace FILE if it exists")
    exporting.set_defaults(run=export)


def calibrate(options: Namespace) -> int:
    from inkml.archive import budget

    summary = budget.calibrate(options.results, options.alert_rate, options.labels)
    if options.json:
        print(json.dumps(summary))
        return 0
    print(f"Threshold {summary['threshold']} flags {summary['alerts']} of {summary['judged']} judged pages.")
    if summary["not_judged"]:
        print(f"NOT JUDGED: {summary['not_judged']} more pages need another kind of review.")
    for each in summary.get("budgets", []):
        print(f"  alert rate {each['alert_rate']:<6} {each['alerts']:>7} alerts   recall {each['recall']:.1%}")
    print(f"Wrote calibrated.jsonl and calibrated.html. For new scans: --set threshold={summary['threshold']}")
    return 0


def export(options: Namespace) -> int:
    from inkml.archive import results
    from inkml.settings import SettingsError

    if options.target.exists() and not options.force:
        raise SettingsError(f"{options.target}: exists already; choose another name, or pass --force")
    results.export(options.results, options.target, options.regions)
    return 0

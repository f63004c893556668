"""The commands that follow a scan: calibrate, export, report and zones. Each imports what it needs when it runs."""

import json
import sys
from argparse import Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
from typing import Any


def add_parsers(commands: _SubParsersAction, positive: Callable[[str], int]) -> None:
    calibrating = commands.add_parser("calibrate", help="choose a threshold that fits a review budget")
    calibrating.add_argument("results", type=Path, metavar="RESULTS", help="results.jsonl, or its folder")
    calibrating.add_argument(
        "--alert-rate", type=float, required=True, metavar="R", help="share of judged pages to flag"
    )
    calibrating.add_argument(
        "--labels",
        type=Path,
        metavar="CSV",
        help="the queue's decisions, or path,altered",
    )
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

    reporting = commands.add_parser("report", help="write reports after a scan, by default for the flagged pages")
    reporting.add_argument("results", type=Path, metavar="RESULTS", help="results.jsonl, or its folder")
    reporting.add_argument("--top", type=positive, metavar="N", help="the first N pages of the review queue")
    reporting.add_argument("--rank", type=positive, nargs="+", default=[], metavar="N", help="these pages of the queue")
    reporting.add_argument("--model", metavar="NAME_OR_FILE", help="the scan's weights, if they have moved")
    reporting.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda, cuda:N or mps")
    reporting.set_defaults(run=report)

    drawing = commands.add_parser("zones", help="draw a form's fields, and a grid to read them from, on a page")
    drawing.add_argument("input", type=Path, metavar="PAGE", help="a scan or a cube")
    drawing.add_argument("target", type=Path, metavar="PICTURE", help="ends in .png")
    drawing.add_argument("--fields", type=Path, metavar="CSV", help="field,x0,y0,x1,y1, as for scan")
    drawing.add_argument("--page", type=positive, default=1, metavar="N", help="of a file with several")
    drawing.set_defaults(run=zones)


def calibrate(options: Namespace) -> int:
    from inkml.archive import budget

    summary = budget.calibrate(options.results, options.alert_rate, options.labels)
    if options.json:
        print(json.dumps(summary))
        return 0
    kinds = summary["kinds"]
    if len(kinds) > 1:
        print("Scans and cubes have scores on different scales, so each kind has its own threshold.")
    for kind, own in kinds.items():
        pages = f"{own['judged']} judged {kind if len(kinds) > 1 else 'page'}s"
        kept = "" if own["is_calibrated"] else " They are too few for this rate, so that is the scan's own threshold."
        print(f"Threshold {own['threshold']} flags {own['alerts']} of {pages}.{kept}")
    if summary["not_judged"]:
        print(f"NOT JUDGED: {summary['not_judged']} more pages need another kind of review.")
    if "labels" in summary:
        _print_measures(summary)
    print("Wrote calibrated.jsonl and calibrated.html; the review queue and the reports now follow this budget.")
    for kind, own in kinds.items():
        if own["is_calibrated"]:
            print(f"For new {kind}s: --set threshold={own['threshold']}")
    return 0


def _print_measures(summary: dict[str, Any]) -> None:
    labels, pages = summary["labels"], summary["judged"] + summary["not_judged"]
    print(f"Labels: {labels['altered']} altered and {labels['not_altered']} not altered.")
    if labels["outdated"]:
        print(f"Left out: {labels['outdated']} label(s) on files that have changed since.")
    if labels["unlabelled_pages"]:
        print(
            f"NO LABEL: {labels['unlabelled_pages']} of {pages} pages. The figures count labelled pages only, "
            "so recall is too high if those were taken from the top of the queue."
        )

    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    print("  alert rate   alerts   recall  precision      false alarms  alerts with no label")
    for each in summary["budgets"]:
        false_alarms = f"{each['false_alarms']} ({share(each['false_alarm_rate'])})"
        print(
            f"  {each['alert_rate']:<10} {each['alerts']:>8} {share(each['recall']):>8} {share(each['precision']):>10}"
            f" {false_alarms:>17} {each['unlabelled_alerts']:>21}"
        )


def export(options: Namespace) -> int:
    from inkml.archive import export, lists, results
    from inkml.settings import SettingsError

    if options.target.exists() and not options.force:
        raise SettingsError(f"{options.target}: exists already; choose another name, or pass --force")
    records = results.results_file(options.results)
    export.export(records, options.target, options.regions)
    if not options.regions and records.name != lists.CALIBRATED and lists.budget_for(records).thresholds:
        calibrated = records.with_name(lists.CALIBRATED)
        print(f"These flags follow the scan's threshold. For the review budget's, export {calibrated}", file=sys.stderr)
    return 0


def report(options: Namespace) -> int:
    from tqdm import tqdm

    from inkml.archive import late_reports, lists
    from inkml.cli.terminal import printable
    from inkml.records import InputError

    results = lists.uncalibrated(options.results)
    folder, documents = results.parent, late_reports.chosen_documents(results, options.top, options.rank)
    outcomes = late_reports.write_reports(documents, folder, options.model, options.device)
    written = failed = 0
    try:
        for outcome in tqdm(outcomes, total=len(documents), unit="file", delay=2, disable=None):
            written += isinstance(outcome, Path)
            if isinstance(outcome, InputError):
                failed += 1
                tqdm.write(f"inkml: {printable(str(outcome))}", file=sys.stderr)
    finally:
        lists.write_lists(folder)
    if not documents:
        print("No page is flagged. Choose pages with --top N.", file=sys.stderr)
    current = len(documents) - written - failed
    print(f"Reports: {written} written, {current} current already, {failed} failed.", file=sys.stderr)
    print(f"Open {folder / (lists.INDEX if (folder / lists.RESULTS).exists() else 'reports')}", file=sys.stderr)
    return int(failed > 0)


def zones(options: Namespace) -> int:
    from inkml.io.documents import open_document
    from inkml.io.tables import read_fields
    from inkml.records import InputError
    from inkml.report.overlay import is_zone_picture, write_zone_picture
    from inkml.settings import Settings, SettingsError

    if options.target.suffix.lower() != ".png":
        raise SettingsError(f"{options.target}: expected a name that ends in .png")
    if options.target.exists() and not is_zone_picture(options.target):
        raise SettingsError(f"{options.target}: exists, and is not a picture of zones; choose another name")
    fields, document = read_fields(options.fields) if options.fields else [], open_document(options.input)
    if options.page > (count := document.page_count(Settings())):
        raise InputError(f"{options.input}: has no page {options.page}, only {count}")
    write_zone_picture(options.target, document.read(Settings(), options.page - 1).picture(), fields)
    return 0

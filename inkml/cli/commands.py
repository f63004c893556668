"""What each command does, and prints."""

import csv
import json
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from tqdm import tqdm

from inkml.archive.jobs import TIMEOUT, Job, Options
from inkml.archive.outputs import check_replaceable, replacing
from inkml.cli.arguments import build_parser
from inkml.cli.terminal import page_lines, printable, summary
from inkml.io.documents import blaming, find_documents
from inkml.io.tables import RegionTable, file_name, read_fields, read_regions
from inkml.records import InputError
from inkml.settings import Settings, SettingsError, validated

REPORT_FOLDER = Path("inkml-results")


def parse_settings(assignments: list[str]) -> Settings:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {assignment}: expected KEY=VALUE")
        try:
            values[key.strip()] = yaml.safe_load(f"[{text}]" if "," in text and "[" not in text else text)
        except yaml.YAMLError:
            raise SettingsError(f"--set {assignment}: cannot read the value") from None
    return validated(Settings, values)


def _inputs(options: Namespace) -> Iterator[str | Path]:
    yield from options.inputs
    if listing := options.files_from:
        is_empty = not options.inputs
        with blaming(listing), listing.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            for name in filter(None, (line.strip().strip('"') for line in stream)):
                if "\0" in name:
                    raise InputError("holds NUL characters; save it as UTF-8, with one input a line")
                is_empty = False
                yield listing.parent / file_name(name)
        if is_empty:
            raise SettingsError(f"{listing}: the list of inputs is empty")


def _regions(table: Path) -> RegionTable:
    regions = read_regions(table)
    if absent := [path for path in regions if not os.path.lexists(path)]:
        notice = f"{table}: the boxes of {len(absent)} absent file(s) are unused; the first is {absent[0]}"
        print(f"inkml: {printable(notice)}", file=sys.stderr)
    return regions


def _with_some_boxes(jobs: Iterator[Job], table: Path) -> Iterator[Job]:
    """The jobs, and then an error if the table gave none of their files a box."""
    first, has_boxes = None, False
    for job in jobs:
        first, has_boxes = first or (job if job.size else None), has_boxes or bool(job.boxes)
        yield job
    if first and not has_boxes:
        raise InputError(
            f"{table}: names none of the files to scan, such as {first.document.path}; "
            "its images are relative to its own folder"
        )


def _show(line: str, as_json: bool, every_page: bool) -> None:
    say = tqdm.write if sys.stderr.isatty() else print  # the first keeps a live progress bar whole
    record = json.loads(line)
    if as_json:
        print(line, flush=True)
    if record["verdict"] == "error":
        page = f" (page {record['page']})" * (record["page"] > 1)
        say(f"inkml: {printable(record['reason'])}{page}", file=sys.stderr)
    elif every_page and not as_json:
        say(page_lines(record))


def scan(options: Namespace) -> int:
    from inkml.archive.planning import Plan
    from inkml.archive.run import jobs_for, refresh_index, scan_archive
    from inkml.archive.store import Store

    if not options.inputs and not options.files_from:
        raise SettingsError("scan needs an INPUT or --files-from")
    if "" in options.inputs:  # as from an unset shell variable; it would mean the working directory
        raise SettingsError("an INPUT is empty")
    out = options.out or (REPORT_FOLDER if options.report else None)
    scoring = Options(
        model=options.model,
        settings=parse_settings(options.set),
        device=options.device,
        windows=options.windows,
        reports=out if options.report else None,
        timeout=options.timeout or TIMEOUT,
        directory=Path.cwd(),
        fields=tuple(read_fields(options.fields)) if options.fields else None,
    )
    passed_over: Counter[str] = Counter()
    documents = find_documents(_inputs(options), scoring.settings.kind, out, passed_over)
    if options.regions:
        jobs = _with_some_boxes(jobs_for(documents, _regions(options.regions), scoring), options.regions)
    else:
        jobs = jobs_for(documents, None, scoring)

    with TemporaryDirectory() as scratch, Store(out or Path(scratch), is_scratch=out is None) as store:
        plan = Plan(store, jobs, needs_reports=options.report)
        show = partial(_show, as_json=options.json, every_page=out is None)
        scan_archive(plan, scoring, show, options.workers, options.ray, emit_resumed=options.json)
        verdicts, cautions = plan.tally()
        if out:
            refresh_index(store, scoring, passed_over)
    if out or passed_over or verdicts.total() > 1:
        print(summary(verdicts, cautions, passed_over, scoring.settings.threshold), file=sys.stderr)
    if out:
        print(printable(f"Open {out / 'index.html'}"), file=sys.stderr)
    return int(verdicts["error"] > 0)


def compare(options: Namespace) -> int:
    from inkml.records import Comparison
    from inkml.scanner import api

    settings = parse_settings(options.set)
    if options.spectra:
        check_replaceable(options.spectra)
    try:
        found = api.compare(
            options.a, options.b, options.model, settings, options.device, options.mask_a, options.mask_b
        )
    except InputError as error:
        if options.json:
            print(Comparison("error", reason=str(error)).to_json())
        raise
    details = [found.reason] if found.log10_lr is None else [f"log10 LR {found.log10_lr:+.2f}"]
    print(found.to_json() if options.json else f"{found.verdict} ({details[0]})")
    if options.spectra:
        if found.spectra is None or found.bands is None:
            raise InputError(f"{options.spectra}: not written, since only cubes that were judged have spectra")
        with replacing(options.spectra) as scratch, scratch.open("w", newline="") as stream:
            rows = zip(found.bands, *found.spectra.reshape(4, -1), strict=True)
            csv.writer(stream).writerows([("band", "mean_a", "deviation_a", "mean_b", "deviation_b"), *rows])
    return 0


def demo(options: Namespace) -> int:
    from inkml.cli.demo import prepare

    samples, results = options.out / "samples", options.out / "sample-results"
    print(f"Writing simulated samples to {samples}", file=sys.stderr)
    prepare(samples, results)
    return scan(build_parser().parse_args(["scan", f"--out={results}", "--report", "--windows", "--", str(samples)]))

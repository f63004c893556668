"""What each command does, and prints."""

import csv
import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import yaml
from tqdm import tqdm

from inkml.archive.outputs import check_replaceable, replacing
from inkml.cli.arguments import build_parser
from inkml.io.documents import blaming, find_documents
from inkml.io.tables import read_fields, read_regions
from inkml.records import InputError, Judged, Unjudged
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
        with blaming(listing), listing.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            yield from (listing.parent / name for line in stream if (name := line.strip().strip('"')))


def scan(options: Namespace) -> int:
    from inkml.archive.jobs import TIMEOUT, Options
    from inkml.archive.run import jobs_for, refresh_index, scan_archive
    from inkml.archive.store import Store

    if not options.inputs and not options.files_from:
        raise SettingsError("scan needs an INPUT or --files-from")
    out, settings = options.out or (REPORT_FOLDER if options.report else None), parse_settings(options.set)
    reports = out if options.report else None
    fields = tuple(read_fields(options.fields)) if options.fields else None
    scoring = Options(
        options.model,
        settings,
        options.device,
        options.windows,
        reports,
        options.timeout or TIMEOUT,
        Path.cwd(),
        fields,
    )
    regions = read_regions(options.regions) if options.regions else None
    if absent := [path for path in regions or () if not path.exists()]:
        notice = f"{options.regions}: the boxes of {len(absent)} absent file(s) are unused; the first is {absent[0]}"
        print(f"inkml: {_printable(notice)}", file=sys.stderr)
    documents = find_documents(_inputs(options), settings.kind, skip=out)

    say = tqdm.write if sys.stderr.isatty() else print  # the first keeps a live progress bar whole

    def emit(line: str) -> None:
        record = json.loads(line)
        if options.json:
            print(line, flush=True)
        if record["verdict"] == "error":
            say(f"inkml: {_printable(record['reason'])}", file=sys.stderr)
        elif not options.json and out is None:
            detail = record["reason"] or f"score {record['score']:+.2f}"
            say(_printable(f"{record['path']}{_page(record)}: {record['verdict']} ({detail})"))

    with TemporaryDirectory() as scratch, Store(out or Path(scratch), is_scratch=out is None) as store:
        jobs = jobs_for(documents, regions, scoring)
        verdicts = scan_archive(jobs, scoring, store, emit, options.workers, options.ray, emit_resumed=options.json)
        if out:
            refresh_index(store)
    if out or verdicts.total() > 1:
        print(_summary(verdicts) + (f"\nOpen {out / 'index.html'}" if out else ""), file=sys.stderr)
    return int(verdicts["error"] > 0)


def _page(record: dict) -> str:
    return f", page {record['page']}" if record["page"] > 1 else ""


def _printable(text: str) -> str:
    """File names may hold line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _summary(verdicts: Counter[str]) -> str:
    def listed(names: tuple[str, ...]) -> str:
        return ", ".join(f"{verdicts[name]} {name}" for name in names)

    unjudged = sum(verdicts[name] for name in get_args(Unjudged))
    warning = f"\nNOT JUDGED: {unjudged} ({listed(get_args(Unjudged))}). These pages are not clean." if unjudged else ""
    return f"{verdicts.total()} page{'s' * (verdicts.total() != 1)}: {listed(get_args(Judged))}.{warning}"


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
        with replacing(options.spectra) as partial, partial.open("w", newline="") as stream:
            rows = zip(found.bands, *found.spectra.reshape(4, -1), strict=True)
            csv.writer(stream).writerows([("band", "mean_a", "deviation_a", "mean_b", "deviation_b"), *rows])
    return 0


def demo(options: Namespace) -> int:
    from inkml.data.synthetic.samples import write_samples

    samples, results = options.out / "samples", options.out / "sample-results"
    print(f"Writing simulated samples to {samples}", file=sys.stderr)
    write_samples(samples)
    (results / "results.jsonl").unlink(missing_ok=True)  # the demo's own, perhaps from another release
    (results / "state.sqlite").unlink(missing_ok=True)
    return scan(build_parser().parse_args(["scan", str(samples), "--out", str(results), "--report", "--windows"]))

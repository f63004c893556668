"""Setting up the folder of ``inkml demo``, which may hold an earlier release's samples, or a user's own files."""

import filecmp
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from inkml.archive.locations import sha256_of
from inkml.archive.outputs import check_replaceable, replacing
from inkml.archive.results import read_records
from inkml.data.synthetic.samples import write_samples
from inkml.io.documents import STATE
from inkml.records import InputError


def prepare(samples: Path, results: Path) -> None:
    records, state = results / "results.jsonl", results / STATE
    check_replaceable(records, state)
    scored: dict[str | None, str] = {}
    with suppress(InputError):  # there was no earlier demo, or it was stopped
        scored.update((record.get("sha256"), Path(record["path"]).name) for record in read_records(records))
    with TemporaryDirectory() as scratch:
        write_samples(Path(scratch))
        fresh = {samples / path.name: path for path in Path(scratch).iterdir()}
        # An earlier demo's samples are known by the hashes in its records.
        for target, path in fresh.items():
            was_scored = (sha256 := sha256_of(target)) is not None and sha256 in scored
            if target.exists() and not (was_scored or filecmp.cmp(path, target, shallow=False)):
                check_replaceable(target)
        samples.mkdir(parents=True, exist_ok=True)
        for target, path in fresh.items():
            with replacing(target, force=True) as partial:
                shutil.copyfile(path, partial)
    if all(samples / name in fresh for name in scored.values()):  # another release's could not be resumed
        for path in (records, state, results / f"{STATE}-wal"):
            path.unlink(missing_ok=True)

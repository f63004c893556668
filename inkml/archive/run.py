"""``inkml scan``: many documents into one output folder, resuming where an earlier run stopped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice

from tqdm import tqdm

from inkml.archive.cluster import ClusterPool
from inkml.archive.jobs import Job, Options
from inkml.archive.lists import has_more_than_an_index, mark_lists, write_lists
from inkml.archive.locations import key_from
from inkml.archive.planning import Plan
from inkml.archive.pool import LocalPool
from inkml.archive.results import write_notes
from inkml.archive.store import Store
from inkml.io.documents import Document
from inkml.io.tables import RegionTable, regions_for

ENOUGH_FOR_ALL_WORKERS = 1024  # files


def jobs_for(documents: Iterable[Document], regions: RegionTable | None, options: Options) -> Iterator[Job]:
    for document in documents:
        boxes = None if regions is None else regions_for(regions, document)
        try:
            stats = [
                (file.name, (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                for file in document.files
            ]
        except OSError:
            stats = []  # the worker reports why
        request = key_from(boxes, document.problem, options.windows)
        yield Job(document, boxes, sum(stat[1] for stat in stats), key_from(stats), request)


def scan_archive(
    plan: Plan,
    options: Options,
    emit: Callable[[str], None],
    workers: int | None = None,
    ray: str | None = None,
    emit_resumed: bool = True,
) -> None:
    """Score what the store lacks, and pass each record to ``emit``."""
    store, count = plan.store, plan.count
    pages = sum(job.likely_pages for job in islice(plan.pending(), ENOUGH_FOR_ALL_WORKERS))
    with closing(ClusterPool(options, ray, workers) if ray else LocalPool(options, workers, pages=pages)) as pool:
        store.claim(pool.identity)
        if count:
            store.set_index_current(False)
            mark_lists(store.folder, "A scan has begun since this list was written. It writes a new one when it ends.")
        for line in plan.resumed() if emit_resumed else ():
            emit(line)
        # A log file gets a line now and then, in place of a live bar.
        interval = 0.2 if sys.stderr.isatty() else 30
        scored = pool.score(plan.pending(), count)
        for job, lines in tqdm(scored, total=count, unit="file", mininterval=interval, maxinterval=30, delay=interval):
            store.add(job, lines)
            for line in lines:
                emit(line)
    store.refresh_copy()


def refresh_index(store: Store, options: Options, passed_over: Mapping[str, int]) -> None:
    is_news = write_notes(store.folder, options.model, options.directory, passed_over)
    if is_news or not (store.index_is_current and store.index.exists()) or has_more_than_an_index(store.folder):
        write_lists(store.folder)
        store.set_index_current(True)

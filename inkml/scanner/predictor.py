"""Pages to results, with one model and one set of settings."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inkml import __version__
from inkml.cubes.judge import judge_cube
from inkml.features.word import Word
from inkml.io.documents import PathLike, open_document
from inkml.io.page import Page
from inkml.io.reading import Source
from inkml.io.sources import PageLike, open_source, split_batch
from inkml.models.pair_model import PairModel
from inkml.models.weights import cached_model, fingerprint, shipped_decision
from inkml.models.writing_finder import finder_path, load_finder
from inkml.ops.devices import resolve_device
from inkml.records import Box, CannotJudge, Finding, InputError, PageResult, Verdict, verdict_of
from inkml.scanner.arguments import FieldsLike, zones_of
from inkml.scanner.device_steps import DeviceSteps
from inkml.scanner.scan_windows import windows_of
from inkml.scans import checks
from inkml.scans.boundaries import Boundaries, find_boundaries
from inkml.scans.compare import Evidence, compare
from inkml.scans.decide import decide
from inkml.scans.describe import Description, describe
from inkml.scans.spread import with_noise
from inkml.settings import Settings, validated
from inkml.writing.detection import Detection, detect_writing
from inkml.writing.layout import Layout
from inkml.writing.words import find_words
from inkml.writing.zones import within_fields

ModelLike = PathLike | PairModel
SettingsLike = Settings | Mapping[str, Any] | None
BoxesByPage = Mapping[int, Sequence[Box]]
MOST_PAGES = 64  # in a batch
HOST_THREADS = 4  # those steps hold the GIL for a third of their time, so more only wait
LARGEST_REUSED_BLOCK = (32 << 20) - (64 << 10)  # bytes


@dataclass(frozen=True)
class Task:
    """One page to judge, or the reason why it could not be read."""

    page: Page | InputError
    boxes: Sequence[Box] | None = None
    path: str | None = None
    number: int = 1
    sha256: str | None = None


class Scanner:
    """Loads its weights once, keeps no state between calls, and may be called from several threads.

    Args:
        model: ``default``, ``paper_mlp``, a weights file or a `PairModel`.
        settings: nested or dotted keys, as for ``--set``.
        windows: also give the sliding-window view.
        pictures: keep each result's ``picture`` and ``ink_map``, which `inkml.plot` needs.
        fields: the zones that matter: a CSV, or ``{name: (x0, y0, x1, y1)}`` in fractions of the upright page.

    Raises:
        SettingsError: a setting, the model or the device is wrong.
    """

    def __init__(
        self,
        model: ModelLike = "default",
        settings: SettingsLike = None,
        device: str | torch.device = "auto",
        windows: bool = False,
        pictures: bool = True,
        fields: FieldsLike = None,
    ) -> None:
        self.settings, self.device = validated(Settings, settings), resolve_device(device)
        # Once glibc has seen a block this large freed, it keeps up to twice as much for the next page.
        np.empty(LARGEST_REUSED_BLOCK, np.uint8)
        self.windows, self.pictures, self.zones = windows, pictures, zones_of(fields)
        self.model, self._weights = (
            (model.to(self.device), fingerprint(model))
            if isinstance(model, PairModel)
            else cached_model(model, self.device)
        )
        self.decision = self.model.decision or shipped_decision()
        self.finder = load_finder(self.settings.finder, self.device)
        self.steps = DeviceSteps.of(self.finder, self.model, self.device)
        finder = finder_path(self.settings.finder).resolve()
        self._finder_hash = _file_hash(finder, finder.stat().st_mtime_ns)
        self.references = {
            name: open_document(path) for name in ("white", "dark") if (path := getattr(self.settings.cube, name))
        }

    def __call__(self, pages: PageLike) -> list[PageResult]:
        """One result a page, for a list of pages or one ``[B, ...]`` batch. A bad page gets the verdict ``error``."""
        return self.judge(task for page in split_batch(pages) for task in self.read(open_source(page)))

    @torch.no_grad()
    def embed(self, words: PageLike) -> Tensor:
        """``[words, E]`` on the scanner's device, for a list or a batch of crops. Like inks lie near each other."""
        as_scan = self.settings.model_copy(update={"kind": "scan"})
        crops = [Word(open_source(each).read_only_page(as_scan).rgb(), self.device) for each in split_batch(words)]
        if not crops:
            raise InputError("the list of words is empty")
        with torch.autocast(self.device.type, enabled=False):
            return self.model.vectors(crops)

    def read(self, source: Source, boxes: BoxesByPage | None = None) -> Iterator[Task]:
        """A task for each page. A page that ``boxes`` leaves out has nothing to judge."""
        path, sha256 = None if source.path is None else os.fspath(source.path), None
        try:
            sha256, count = source.sha256(), source.page_count(self.settings)
            if boxes and not 1 <= min(boxes) <= max(boxes) <= count:
                raise InputError(f"{source.label}: the regions name a page outside 1 to {count}")
        except InputError as error:
            yield Task(error, path=path, sha256=sha256)
            return
        for number in range(1, count + 1):
            try:
                page: Page | InputError = source.read(self.settings, number - 1)
            except InputError as error:
                page = error
            yield Task(page, None if boxes is None else boxes.get(number, ()), path, number, sha256)

    def judge(self, tasks: Iterable[Task]) -> list[PageResult]:
        return list(self.stream(tasks))

    def stream(self, tasks: Iterable[Task]) -> Iterator[PageResult]:
        """One result a task, in batches that suit the device."""
        batch = []
        for task in tasks:
            batch.append(task)
            values = sum(each.page.pixels.size for each in batch if isinstance(each.page, Page))
            if values >= self.steps.batch_values or len(batch) == MOST_PAGES:
                yield from self._scan(batch)
                batch = []
        yield from self._scan(batch)

    @torch.inference_mode()
    def _scan(self, tasks: Sequence[Task]) -> list[PageResult]:
        """The scan path. A page that cannot be judged carries its reason past the later steps."""
        host_threads = 1 if self.windows else min(HOST_THREADS, len(tasks), torch.get_num_threads())
        with torch.autocast(self.device.type, enabled=False):
            pages = _each(self._checked, tasks, tasks)
            detections = _together(lambda own: detect_writing(own, self.steps.maps), pages)
            layouts = _each(self._find, tasks, detections, host_threads)
            descriptions = _together(lambda own: describe(own, self.steps.canvas_pixels, self.steps.sums), layouts)
            boundaries = _each(self._find_boundaries, tasks, descriptions, host_threads)
            evidence = _together(lambda own: compare(own, self.model), boundaries)
            findings = _each(self._decide, tasks, evidence, host_threads)
            return [self._report(task, finding) for task, finding in zip(tasks, findings, strict=True)]

    def _checked(self, task: Task, _: object) -> Any:
        """A scan's pixels. A cube has a path of its own, and comes back with its finding."""
        page, boxes = task.page, task.boxes
        if isinstance(page, InputError):
            raise CannotJudge("error", str(page))
        if boxes is not None and not boxes:
            raise CannotJudge("insufficient_ink", "the regions list no box on this page")
        if page.is_cube:
            return judge_cube(
                self.referenced(page), boxes, self.finder, self.settings, self.device, self.windows, self.zones
            )
        checks.check_count(len(boxes or ()))
        for box in boxes or ():
            page.check_box(box)
        return page.rgb()

    def _find(self, task: Task, detection: Detection) -> Layout:
        layout = find_words(detection, task.boxes)
        layout = layout if self.zones is None else within_fields(layout, self.zones)
        checks.check_layout(layout, self.zones is not None)
        return layout

    def _find_boundaries(self, task: Task, page: Description) -> tuple[Description, Boundaries]:
        prior = with_noise(np.array(self.decision.spread), checks.check_description(page))
        return page, find_boundaries(page, prior)

    def _decide(self, task: Task, evidence: Evidence) -> Finding:
        finding = decide(evidence, self.decision, task.boxes, self.zones, self.pictures or self.windows)
        if not self.windows:
            return finding
        return replace(
            finding, windows=windows_of(evidence.page.layout.detection.rgb, finding, self.settings, self.device)
        )

    def _report(self, task: Task, finding: Finding | CannotJudge) -> PageResult:
        verdict: Verdict
        if isinstance(finding, CannotJudge):
            verdict, finding = (
                finding.verdict,
                Finding(reason=str(finding), examined=finding.examined, unexamined=finding.unexamined),
            )
        else:
            assert finding.score is not None and finding.score_between_lines is not None
            verdict = verdict_of(finding.score, finding.score_between_lines, self.settings.threshold)
        page = task.page if isinstance(task.page, Page) else None
        return PageResult(
            **vars(finding),
            verdict=verdict,
            path=task.path,
            page=task.number,
            sha256=task.sha256,
            model=self.identity,
            kind=("cube" if page.is_cube else "scan") if page else None,
            boxes=task.boxes,
            picture=page.picture() if page and self.pictures and verdict != "error" else None,
        )

    @cached_property
    def _reference_pixels(self) -> dict[str, Any]:
        as_cube = self.settings.model_copy(update={"kind": "cube"})
        return {name: document.read(as_cube).pixels for name, document in self.references.items()}

    def referenced(self, cube: Page) -> Page:
        return cube.with_references(**self._reference_pixels)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides a result, apart from the page."""
        return {
            "inkml": __version__,
            "architecture": self.model.architecture,
            "weights": self._weights,
            "decision": "own" if self.model.decision else "shipped",
            "finder": self._finder_hash,
            **{name: document.sha256() for name, document in self.references.items()},
            **({"fields": [list(zone) for zone in self.zones]} if self.zones else {}),
            "settings": self.settings.model_dump(mode="json"),
        }


@lru_cache(maxsize=8)
def _file_hash(path: Path, modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_settled(state: object) -> bool:
    return isinstance(state, Finding | CannotJudge)


def _together(step: Callable[[list], Sequence], states: Sequence) -> list:
    """One call of ``step`` for all the pages that are not yet settled."""
    live = [state for state in states if not _is_settled(state)]
    results = iter(step(live) if live else ())
    return [state if _is_settled(state) else next(results) for state in states]


def _each(step: Callable[[Task, Any], Any], tasks: Sequence[Task], states: Sequence, threads: int = 1) -> list:
    """``step`` for each page that is not yet settled. One that it refuses is settled by the reason."""

    def attempt(task: Task, state: object) -> Any:
        try:
            return state if _is_settled(state) else step(task, state)
        except CannotJudge as reason:
            return reason
        except InputError as error:
            return CannotJudge("error", f"{task.path}: {error}" if task.path else str(error))

    if threads < 2:
        return list(map(attempt, tasks, states, strict=True))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(attempt, tasks, states))

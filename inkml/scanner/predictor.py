"""Pages to results, with one model and one set of settings."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from inkml import __version__
from inkml.cubes import windows as sliding
from inkml.cubes.judge import judge_cube
from inkml.cubes.spectra import InkPixels
from inkml.io.documents import Document, PathLike, open_document
from inkml.io.page import Page
from inkml.models.pair_model import PairModel
from inkml.models.weights import cached_model, fingerprint
from inkml.models.writing_finder import finder_path, load_finder
from inkml.ops.devices import resolve_device
from inkml.records import Box, CannotJudge, Finding, InputError, PageResult, Verdict, Window, Zone, verdict_of
from inkml.scans import judge as scans
from inkml.settings import Settings, validated

ModelLike = PathLike | PairModel
SettingsLike = Settings | Mapping[str, Any] | None
BoxesByPage = Mapping[int, Sequence[Box]]


@dataclass(frozen=True)
class Task:
    """One page to judge, or the reason why it could not be read."""

    page: Page | InputError
    boxes: Sequence[Box] | None = None
    path: str | None = None
    number: int = 1
    sha256: str | None = None


class Scanner:
    def __init__(
        self,
        model: ModelLike = "default",
        settings: SettingsLike = None,
        device: str | torch.device = "auto",
        windows: bool = False,
        pictures: bool = True,
        fields: Sequence[Zone] | None = None,
    ) -> None:
        self.settings, self.device = validated(Settings, settings), resolve_device(device)
        self.windows, self.pictures, self.zones = windows, pictures, fields
        self.model = model.to(self.device) if isinstance(model, PairModel) else cached_model(model, self.device)
        self.finder = load_finder(self.settings.finder, self.device)
        self.references = {
            name: open_document(path) for name in ("white", "dark") if (path := getattr(self.settings.cube, name))
        }

    @cached_property
    def _reference_pixels(self) -> dict[str, np.ndarray]:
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
            "weights": fingerprint(self.model),
            "finder": hashlib.sha256(finder_path(self.settings.finder).read_bytes()).hexdigest(),
            **{name: document.sha256() for name, document in self.references.items()},
            **({"fields": [list(zone) for zone in self.zones]} if self.zones else {}),
            "settings": self.settings.model_dump(mode="json"),
        }

    def read(self, document: Document, boxes: BoxesByPage | None = None) -> Iterator[Task]:
        """A task for each page. A page that ``boxes`` leaves out has nothing to judge."""
        path, sha256 = str(document.path), None
        try:
            sha256, count = document.sha256(), document.page_count(self.settings)
            if boxes and not 1 <= min(boxes) <= max(boxes) <= count:
                raise InputError(f"{path}: the regions name a page outside 1 to {count}")
        except InputError as error:
            yield Task(error, path=path, sha256=sha256)
            return
        for number in range(1, count + 1):
            try:
                page: Page | InputError = document.read(self.settings, number - 1)
            except InputError as error:
                page = error
            yield Task(page, None if boxes is None else boxes.get(number, ()), path, number, sha256)

    @torch.inference_mode()
    def judge(self, tasks: Sequence[Task]) -> list[PageResult]:
        """One result a task; the words of all the scans go through the model together."""
        with torch.autocast(self.device.type, enabled=False):
            started = [self._start(task) for task in tasks]
            writings = [each for each in started if isinstance(each, scans.Writing)]
            evidence = iter(scans.weigh_pairs(writings, self.model))
            return [
                self._result(
                    task, self._finish(task, each, next(evidence)) if isinstance(each, scans.Writing) else each
                )
                for task, each in zip(tasks, started, strict=True)
            ]

    def _result(self, task: Task, finding: Finding | CannotJudge) -> PageResult:
        verdict: Verdict
        if isinstance(finding, CannotJudge):
            verdict, finding = finding.verdict, Finding(reason=str(finding))
        else:
            assert finding.score is not None and finding.score_between_lines is not None
            verdict = verdict_of(finding.score, finding.score_between_lines, self.settings.threshold)
        shown = self.pictures and isinstance(task.page, Page) and verdict != "error"
        return PageResult(
            **vars(finding),
            verdict=verdict,
            path=task.path,
            page=task.number,
            sha256=task.sha256,
            model=self.identity,
            kind=("cube" if task.page.is_cube else "scan") if isinstance(task.page, Page) else None,
            boxes=task.boxes,
            picture=task.page.picture() if shown else None,  # type: ignore[union-attr]
        )

    def _start(self, task: Task) -> Finding | CannotJudge | scans.Writing:
        page, boxes = task.page, task.boxes
        if isinstance(page, InputError):
            return CannotJudge("error", str(page))
        try:
            if boxes is not None and not boxes:
                raise CannotJudge("insufficient_ink", "the regions list no box on this page")
            if page.is_cube:
                return judge_cube(
                    self.referenced(page), boxes, self.finder, self.settings, self.device, self.windows, self.zones
                )
            if boxes is None:
                return scans.found_writing(page, self.finder, self.model)
            return scans.given_writing(page, boxes, self.model)
        except CannotJudge as reason:
            return reason
        except InputError as error:
            return CannotJudge("error", f"{task.path}: {error}" if task.path else str(error))

    def _finish(self, task: Task, writing: scans.Writing, log_lr: np.ndarray) -> Finding:
        assert isinstance(task.page, Page)
        finding = scans.judge_writing(writing, log_lr)
        if self.pictures or self.windows:
            finding = scans.with_ink_map(finding, writing, task.page.pixels.shape)
        return replace(finding, windows=self._scan_windows(task.page, finding)) if self.windows else finding

    def _scan_windows(self, page: Page, finding: Finding) -> list[Window]:
        """A scan is a cube with three bands."""
        ink_map = torch.from_numpy(finding.ink_map)
        x, y = (ink_map.T >= 0).nonzero(as_tuple=True)
        line_map = torch.zeros_like(ink_map, dtype=torch.int16)
        for region in finding.regions:
            line_map[region.box.slices] = region.line
        columns = (x, y, torch.from_numpy(page.rgb()[y.numpy(), x.numpy()]).float(), line_map[y, x], ink_map[y, x])
        x, y, spectra, lines, inks = (each.to(self.device) for each in columns)
        ink = InkPixels(x, y, spectra, (ink_map.shape[0], ink_map.shape[1]))
        return sliding.labelled_windows(ink, lines.long(), inks.long(), self.settings)

"""What a scan or a comparison returns."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

SCHEMA = 1

Unjudged = Literal["insufficient_ink", "unsuitable_image", "error"]
Verdict = Literal["mixed_line", "multiple_inks", "not_differentiated", Unjudged]
PairVerdict = Literal["differentiated", "not_differentiated", Unjudged]


class InputError(ValueError):
    """Input that cannot be used. The message names the file and the cause, on one line."""


class CannotJudge(Exception):
    """Readable input that holds too little evidence for any answer."""

    def __init__(self, verdict: Unjudged, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


class Box(NamedTuple):
    """Pixels of the upright page; ``x1`` and ``y1`` are exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int

    def __str__(self) -> str:
        return ",".join(map(str, self))


@dataclass(frozen=True)
class Region:
    box: Box
    line: int
    ink: int | None


@dataclass(frozen=True)
class Window:
    box: Box
    line: int
    pixels: int
    inks: int
    scores: dict[str, float]


@dataclass(frozen=True)
class Finding:
    """What the ink of one page shows."""

    verdict: Verdict
    score: float | None = None
    score_between_lines: float | None = None
    regions: list[Region] = field(default_factory=list)
    windows: list[Window] | None = None
    reason: str | None = None
    #: For cubes, ``[H, W]``: each pixel's ink, or -1 where there is none. Not part of the JSON record.
    ink_map: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class PageResult(Finding):
    """A finding, with what was scored and how."""

    path: str | None
    page: int
    sha256: str | None
    model: dict[str, Any]
    schema: int = SCHEMA

    def to_json(self) -> str:
        names = ["schema", "path", "page", "sha256", "model", *(each.name for each in fields(Finding))]
        record = {name: getattr(self, name) for name in names if name not in ("ink_map", "windows")}
        record["regions"] = [vars(region) for region in self.regions]
        if self.windows is not None:
            record["windows"] = [
                {"box": w.box, "line": w.line, "pixels": w.pixels, "inks": w.inks, **w.scores} for w in self.windows
            ]
        return json.dumps(record, allow_nan=False)


@dataclass(frozen=True)
class Comparison:
    verdict: PairVerdict
    log10_lr: float | None = None
    score: float | None = None
    reason: str | None = None
    model: dict[str, Any] = field(default_factory=dict)
    schema: int = SCHEMA

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

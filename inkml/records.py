"""What a scan or a comparison returns."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

SCHEMA = 2

NO_EVIDENCE = -9.0  # the score where there is nothing to compare, as between the lines of a one-line page

Kind = Literal["scan", "cube"]
Judged = Literal["mixed_line", "multiple_inks", "not_differentiated"]
Unjudged = Literal["insufficient_ink", "unsuitable_image", "error"]
Verdict = Literal[Judged, Unjudged]
PairVerdict = Literal["differentiated", "not_differentiated", Unjudged]


def verdict_of(score: float, score_between_lines: float, threshold: float = 0.0) -> Judged:
    return "mixed_line" if score > threshold else "multiple_inks" if score_between_lines > 0 else "not_differentiated"


def ink_verdict_of(verdict: Verdict, score: float | None, score_between_lines: float | None) -> Verdict:
    """What the ink shows, whatever threshold ``verdict`` was given under."""
    return verdict if score is None else verdict_of(score, score_between_lines or 0)


class Scores(NamedTuple):
    """A page's evidence of different inks. Each is positive exactly where the ink shows a difference."""

    score: float
    score_between_lines: float

    @classmethod
    def of(cls, within: float, between: float) -> Scores:
        return cls(*(round(max(float(each), NO_EVIDENCE), 4) for each in (within, between)))


class InputError(ValueError):
    """Input that cannot be used. The message names the file and the cause, on one line."""


class CannotJudge(Exception):
    """Readable input that holds too little evidence for any answer."""

    def __init__(
        self, verdict: Unjudged, reason: str, examined: float | None = None, unexamined: Sequence[Box] = ()
    ) -> None:
        super().__init__(reason)
        self.verdict, self.examined, self.unexamined = verdict, examined, list(unexamined)


class Box(NamedTuple):
    """Pixels of the upright page; ``x1`` and ``y1`` are exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def around(cls, boxes: Iterable[Box]) -> Box:
        x0, y0, x1, y1 = zip(*boxes, strict=True)
        return cls(min(x0), min(y0), max(x1), max(y1))

    def grown(self, margin: int, shape: tuple[int, ...], rows: int | None = None) -> Box:
        """With ``margin`` more columns each side, and as many ``rows``, inside a page of that shape."""
        rows = margin if rows is None else rows
        return Box(
            max(0, self.x0 - margin),
            max(0, self.y0 - rows),
            min(shape[1], self.x1 + margin),
            min(shape[0], self.y1 + rows),
        )

    def transposed(self) -> Box:
        return Box(self.y0, self.x0, self.y1, self.x1)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def __str__(self) -> str:
        return ",".join(map(str, self))


@dataclass(frozen=True)
class Region:
    box: Box
    line: int
    ink: int | None
    score: float | None = None  # evidence that it differs from the writing beside it, on the scale of a page's score


class Zone(NamedTuple):
    """Where a form's field lies, in fractions of the upright page. Zones that share a name are one field."""

    name: str
    x0: float
    y0: float
    x1: float
    y1: float

    def on(self, shape: tuple[int, ...]) -> Box:
        height, width = shape[:2]
        return Box(round(self.x0 * width), round(self.y0 * height), round(self.x1 * width), round(self.y1 * height))


@dataclass(frozen=True)
class FieldResult:
    """``mixed_line`` for two inks within the field, ``multiple_inks`` if it only differs from another field."""

    name: str
    verdict: Verdict
    score: float | None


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

    score: float | None = None
    score_between_lines: float | None = None
    regions: list[Region] = field(default_factory=list)
    windows: list[Window] | None = None
    reason: str | None = None
    caution: str | None = None  # what made a judged page less sensitive
    examined: float | None = None  # the share of the page's handwriting that was given an ink
    fields: list[FieldResult] | None = None
    # The rest is not part of the JSON record.
    #: Likely handwriting that was given no ink, apart from the regions whose ink is None.
    unexamined: list[Box] = field(default_factory=list, repr=False, compare=False)
    #: ``[H, W]``: each pixel's ink, or -1 where there is none.
    ink_map: np.ndarray | None = field(default=None, repr=False, compare=False)
    #: For scans, ``[regions, regions]``: each pair's log10 evidence, as it was used for grouping.
    pair_evidence: np.ndarray | None = field(default=None, repr=False, compare=False)
    #: For cubes, ``[inks, 2, bands]``: each ink's mean spectrum at unit length, and its standard deviation.
    spectra: np.ndarray | None = field(default=None, repr=False, compare=False)
    #: For cubes, the wavelength of each band in nm, or else its number.
    bands: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class PageResult(Finding):
    """A finding, with what was scored and how."""

    verdict: Verdict
    path: str | None
    page: int
    sha256: str | None
    model: dict[str, Any]
    kind: Kind | None = None  # None if the page could not be read
    boxes: Sequence[Box] | None = None  # those that the user gave
    schema: int = SCHEMA
    #: The page as ``[H, W, 3]`` uint8, for pictures; a cube's is a false-colour one.
    picture: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def ink_verdict(self) -> Verdict:
        return ink_verdict_of(self.verdict, self.score, self.score_between_lines)

    @property
    def flagged(self) -> bool | None:
        """Whether the score is above the threshold; None if the page was not judged."""
        return None if self.score is None else self.verdict == "mixed_line"

    def to_json(self) -> str:
        names = [
            "schema",
            "path",
            "page",
            "sha256",
            "model",
            "kind",
            "verdict",
            "ink_verdict",
            "flagged",
            "score",
            "score_between_lines",
            "reason",
            "caution",
            "examined",
        ]
        record = {name: getattr(self, name) for name in names}
        record["regions"] = [vars(region) for region in self.regions]
        if self.boxes is not None:
            record["boxes"] = self.boxes
        if self.fields is not None:
            record["fields"] = [vars(each) for each in self.fields]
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
    #: For cubes, as in `Finding`: the spectra of the two samples. Not part of the JSON record.
    spectra: np.ndarray | None = field(default=None, repr=False, compare=False)
    bands: np.ndarray | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> str:
        names = ["schema", "verdict", "log10_lr", "score", "reason", "model"]
        return json.dumps({name: getattr(self, name) for name in names}, allow_nan=False)

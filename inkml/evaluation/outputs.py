"""Tables and figures in a run's folder."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from inkml.io.tables import as_text
from inkml.settings import SettingsError


class FolderTaken(SettingsError):
    """The folder holds, or is getting, the results of another run."""


def percent(value: float | None, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return "-"
    return f"{100 * value:.1f}" + (f" ({100 * interval[0]:.1f}-{100 * interval[1]:.1f})" if interval else "")


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream:
        table = csv.writer(stream)
        table.writerow(header)
        table.writerows(map(as_text, row) for row in rows)


def write_table(folder: Path, name: str, rows: Sequence[Mapping[str, object]]) -> None:
    """``name.csv`` and ``name.md``."""
    write_csv(folder / f"{name}.csv", rows[0], (row.values() for row in rows))
    (folder / f"{name}.md").write_text(markdown(rows), encoding="utf-8")


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (5, 4), **shared: Any
) -> Iterator[Any]:
    """Axes whose figure is saved on leaving; ``size`` is that of one panel."""
    drawing = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    yield drawing.subplots(rows, columns, **shared)
    drawing.savefig(path, dpi=100)

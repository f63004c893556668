"""Boxes and fields as Python callers give them."""

import os
from collections.abc import Iterable, Mapping, Sequence

from inkml.io.documents import PathLike
from inkml.io.tables import read_fields
from inkml.records import Box, InputError, Zone

FieldsLike = PathLike | Mapping[str, Sequence[float]] | Iterable[Sequence] | None


def box_of(corners: Sequence[int]) -> Box:
    if len(corners) != 4 or any(value != int(value) for value in corners):
        raise InputError(f"expected a box of four whole numbers x0, y0, x1, y1, got {corners}")
    return Box(*map(int, corners))


def zones_of(fields: FieldsLike) -> list[Zone] | None:
    """From a CSV, ``{name: (x0, y0, x1, y1)}`` or rows of ``(name, x0, y0, x1, y1)``."""
    if fields is None or isinstance(fields, str | os.PathLike):
        return None if fields is None else read_fields(fields)
    rows = [(name, *corners) for name, corners in fields.items()] if isinstance(fields, Mapping) else list(fields)
    if not rows:
        raise InputError("the list of fields is empty")
    return [_zone(row) for row in rows]


def _zone(row: Sequence) -> Zone:
    try:
        zone = Zone(str(row[0]), *map(float, row[1:]))
        if 0 <= zone.x0 < zone.x1 <= 1 and 0 <= zone.y0 < zone.y1 <= 1:
            return zone
    except TypeError, ValueError, LookupError:
        pass
    raise InputError(
        f"field {row!r}: expected a name and fractions of the page, 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1"
    )

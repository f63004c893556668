"""CSV tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from inkml.io.documents import Document, PathLike, blaming
from inkml.records import Box, InputError, Zone

BOX_COLUMNS = ("image", *Box._fields)
FIELD_COLUMNS = ("field", *Box._fields)


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    cells: dict[str, str]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.table}: line {self.line}: {cause}")

    def path(self, column: str) -> Path:
        if not self.cells[column]:
            raise self.error(f"{column} is empty")
        if "\0" in self.cells[column]:
            raise self.error(f"{column} holds a NUL character")
        return self.table.parent / file_name(self.cells[column].replace("\\", "/"))

    def whole_number(self, column: str) -> int:
        text = self.cells[column]
        # As NumPy writes it. A spreadsheet's 1.84E+03 has lost its last digit.
        if (match := re.fullmatch(r"\d\.(\d+)[eE]\+(0\d)", text)) and len(match[1]) >= int(match[2]):
            text = f"{Decimal(text).normalize():f}"
        digits, _, decimals = text.replace(",", ".").partition(".")
        # Three zeros after the mark may be a thousand.
        if not digits.removeprefix("-").isdecimal() or decimals.strip("0") or len(decimals) == 3:
            raise self.error(f"{column} is {text!r}, but must be a whole number in full, with no thousands separator")
        return int(digits)

    def fraction(self, column: str) -> float:
        """From 0 to 1, with a decimal point or comma, or as a percentage with its sign."""
        text = self.cells[column]
        if not (match := re.fullmatch(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?)\s*(%?)", text)):
            raise self.error(f"{column} is {text!r}, but must be a number from 0 to 1")
        value = Decimal(match[1].replace(",", ".")) / (100 if match[2] else 1)
        if not 0 <= value <= 1:
            side = "width" if column.startswith("x") else "height"
            advice = f": divide pixels by the {side}, or a percentage by 100" * (value > 1 and not match[2])
            raise self.error(f"{column} is {text}, but must be a fraction of the image's {side}, from 0 to 1{advice}")
        return abs(float(value))

    def page(self) -> int:
        return self.whole_number("page") if self.cells.get("page") else 1

    def box(self) -> Box:
        return Box(*map(self.whole_number, Box._fields))


def file_name(text: str) -> str:
    """A name from a UTF-8 file, as this process spells it. They differ under a locale that is not UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def read_table(path: PathLike, columns: Sequence[str]) -> list[Row]:
    """The rows under the first line that names all ``columns``, in any order, case and usual separator."""
    path = Path(path)
    with blaming(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError("the text is not UTF-8; save it as CSV UTF-8") from error
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            for at, (_, cells) in enumerate(lines):
                header = [cell.lower() for cell in cells]
                if set(columns) <= set(header):
                    return _rows(path, header, lines[at + 1 :])
        raise InputError(f"found no header with the columns {', '.join(columns)}")


def _rows(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> list[Row]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"column {min(repeated)} appears twice")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line}: has {len(cells)} cells, but the header has {len(header)}; "
                "a cell that holds the separator, such as a decimal comma, needs quotes"
            )
        if any(cells) and [cell.lower() for cell in cells] != header:
            rows.append(Row(path, line, dict(zip(header, cells + [""] * len(header), strict=False))))
    if not rows:
        raise InputError("the table has a header but no rows")
    return rows


RegionTable = dict[Path, dict[int, list[Box]]]


def read_regions(path: PathLike) -> RegionTable:
    """Boxes by resolved image path and page; the optional ``page`` column counts from 1."""
    regions: RegionTable = {}
    for row in read_table(path, BOX_COLUMNS):
        regions.setdefault(row.path("image").resolve(), {}).setdefault(row.page(), []).append(row.box())
    return regions


def regions_for(table: RegionTable, document: Document) -> dict[int, list[Box]]:
    """An ENVI cube may be named by either of its files."""
    names = (document.path, *document.files) if document.form == "envi" else (document.path,)
    return next((table[name] for name in map(Path.resolve, names) if name in table), {})


def read_fields(path: PathLike) -> list[Zone]:
    """A form's zones, in fractions of the upright image. Rows that share a name, in any letter case, are one field."""
    zones: list[Zone] = []
    spellings: dict[str, str] = {}
    for row in read_table(path, FIELD_COLUMNS):
        if not (name := " ".join(row.cells["field"].split())):
            raise row.error("field is empty; give each zone a name")
        if row.page() != 1:
            raise row.error("fields hold for every page, so the table cannot name a page")
        zone = Zone(spellings.setdefault(name.casefold(), name), *map(row.fraction, Box._fields))
        for low, high in (("x0", "x1"), ("y0", "y1")):
            if getattr(zone, low) >= getattr(zone, high):
                raise row.error(
                    f"{low} is {row.cells[low]} and {high} is {row.cells[high]}, but {low} must be the smaller: "
                    "x0,y0 is the top left corner and x1,y1 the bottom right"
                )
        zones.append(zone)
    return list(dict.fromkeys(zones))


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a cell as a formula."""
    is_formula = isinstance(cell, str) and cell != "-" and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell

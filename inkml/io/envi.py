"""ENVI cubes: a text header, and raw data that is mapped, not loaded."""

import glob
import gzip
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from inkml.io.formats import SUFFIXES
from inkml.io.page import Page, check_size
from inkml.records import InputError

DATA_SUFFIXES = ("", ".img", ".dat", ".raw", ".bil", ".bip", ".bsq", ".bin", ".cube", ".hyspex")
AXES = {"bsq": "byx", "bil": "ybx", "bip": "yxb"}
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
FIELD = re.compile(r"^([^=;\n]+)=[ \t]*(?:\s*\{([^}]*)\}|(.*))", re.MULTILINE)
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
NO_DATA = re.compile(r"(data ignore|no ?data|fill|missing( data)?)( values?)?")
NANOMETRES = {"an": 0.1, "mic": 1e3, "um": 1e3, "mm": 1e6, "mil": 1e6, "c": 1e7, "me": 1e9}  # by the unit's start
RECIPROCALS = {"wavenumber": 1e7, "cm-1": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}

Header = dict[str, str]


def _beside(stem: Path, suffixes: tuple[str, ...]) -> Path | None:
    names = (stem.with_name(stem.name + case) for suffix in suffixes for case in (suffix, suffix.upper()))
    return next((name for name in names if name.is_file()), None)


def header_of(data: Path) -> Path | None:
    return _beside(data, (".hdr",)) or _beside(data.with_suffix(""), (".hdr",))


def data_of(header: Path) -> Path | None:
    """The file of the same name with a usual suffix, or else the largest with one that inkml does not know."""
    if usual := _beside(header.with_suffix(""), DATA_SUFFIXES):
        return usual
    others = (path for path in header.parent.glob(f"{glob.escape(header.stem)}.*") if path.stem == header.stem)
    others = (path for path in others if path.suffix.lower() not in SUFFIXES and path.is_file())
    return max(others, key=lambda path: path.stat().st_size, default=None)


def read_envi(header_path: Path, data_path: Path) -> Page:
    header = _read_header(header_path)
    pixels = _map_data(header, data_path)
    count = pixels.shape[2]
    flags = _numbers(header, "bbl")
    if len(flags) not in (0, count):
        raise InputError(f"the bad band list has {len(flags)} entries for {count} bands")
    no_data = [value for key in header if NO_DATA.fullmatch(key) for value in _numbers(header, key)[:1]]
    wavelengths = _in_nanometres(_numbers(header, "wavelength"), header.get("wavelength units", ""))
    return Page(
        pixels,
        is_cube=True,
        wavelengths=wavelengths if len(wavelengths) == count else None,
        no_data=tuple(no_data),
        bad_bands=tuple(np.flatnonzero(flags == 0).tolist()),
    )


def _read_header(path: Path) -> Header:
    # All that is needed is ASCII, so the encoding of a description, even UTF-16, does not matter.
    text = "\n".join(path.read_bytes().decode("ascii", "replace").replace("\0", "").lower().splitlines())
    header = {
        " ".join(key.replace("_", " ").split()): (listed or plain).strip() for key, listed, plain in FIELD.findall(text)
    }
    if missing := {"lines", "samples", "bands", "data type", "interleave"} - header.keys():
        raise InputError(f"the header lacks {', '.join(sorted(missing))}")
    return header


def _numbers(header: Header, key: str) -> np.ndarray:
    return np.array(NUMBER.findall(header.get(key, "")), float)


def _whole(header: Header, key: str, count: int = 1) -> list[int]:
    """Zeros if the key is absent."""
    with suppress(ValueError):
        values = [int(each) for each in header[key].partition(";")[0].split(",")] if header.get(key) else [0] * count
        if len(values) == count and min(values) >= 0:
            return values
    raise InputError(f"the header's {key} is {header[key]!r}, but should be {count} whole number(s)")


def _map_data(header: Header, path: Path) -> np.ndarray:
    keys = ("lines", "samples", "bands", "data type", "byte order", "header offset", "file compression")
    lines, samples, bands, code, order, offset, compressed = (_whole(header, key)[0] for key in keys)
    check_size(lines, samples, bands)
    if header["interleave"] not in AXES or code not in TYPES:
        raise InputError(f"interleave {header['interleave']} with data type {code} is not supported")
    axes, dtype = AXES[header["interleave"]], np.dtype((">" if order else "<") + TYPES[code])
    shape = [{"y": lines, "x": samples, "b": bands}[axis] for axis in axes]
    # Frames are the slices of the two outer axes, and each may have bytes before and after it.
    major, minor = (_whole(header, f"{frame} frame offsets", 2) for frame in ("major", "minor"))
    inner = shape[2] * dtype.itemsize + sum(minor)
    outer = shape[1] * inner + sum(major)
    needed = offset + shape[0] * outer
    padding = lines * samples * bands * dtype.itemsize // max(shape)  # with this much more, a size could be off by one

    if compressed:
        with gzip.open(path) as stream:
            content = np.frombuffer(stream.read(needed + padding), np.uint8)
    else:
        content = np.memmap(path, mode="r")
    if not needed <= len(content) < needed + padding:
        fault = "is truncated" if len(content) < needed else "is too long"
        raise InputError(
            f"{path.name} {fault}, or the header is wrong: {len(content):,} bytes, but {samples} x {lines} x {bands} "
            f"of {dtype.name} needs {needed:,}"
        )
    stored = np.ndarray(shape, dtype, content, offset + major[0] + minor[0], (outer, inner, dtype.itemsize))
    return stored.transpose([axes.index(axis) for axis in "yxb"])


def _in_nanometres(values: np.ndarray, unit: str) -> np.ndarray:
    if unit == "index" or not values.any():
        return values[:0]
    if unit in RECIPROCALS:
        return RECIPROCALS[unit] / values
    if scale := next((scale for start, scale in NANOMETRES.items() if unit.startswith(start)), None):
        return values * scale
    return values * (1e9 if values.max() < 1e-4 else 1e3 if values.max() < 30 else 1)

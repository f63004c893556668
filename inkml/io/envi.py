"""ENVI cubes. Spectral Python parses the header; its reader misreads some valid ones, so the data is mapped here."""

import gzip
import math
import warnings
from pathlib import Path

import numpy as np

from inkml.io.page import Page, check_size
from inkml.records import InputError

DATA_SUFFIXES = ("", ".img", ".dat", ".raw", ".bil", ".bip", ".bsq", ".bin", ".cube", ".hyspex")
AXES = {"bsq": "byx", "bil": "ybx", "bip": "yxb"}
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}


def _beside(stem: Path, suffixes: tuple[str, ...]) -> Path | None:
    names = (stem.with_name(stem.name + case) for suffix in suffixes for case in (suffix, suffix.upper()))
    return next((name for name in names if name.is_file()), None)


def header_of(data: Path) -> Path | None:
    return _beside(data, (".hdr",)) or _beside(data.with_suffix(""), (".hdr",))


def data_of(header: Path) -> Path | None:
    return _beside(header.with_suffix(""), DATA_SUFFIXES)


def read_envi(header_path: Path, data_path: Path) -> Page:
    from spectral.io.envi import read_envi_header

    with warnings.catch_warnings(action="ignore"):  # about upper-case keys
        header = read_envi_header(str(header_path))
    if missing := {"lines", "samples", "bands", "data type", "interleave"} - header.keys():
        raise InputError(f"the header lacks {', '.join(sorted(missing))}")
    sizes = {"y": int(header["lines"]), "x": int(header["samples"]), "b": int(header["bands"])}
    check_size(*sizes.values())
    axes, code = AXES.get(header["interleave"].lower()), TYPES.get(int(header["data type"]))
    if axes is None or code is None:
        raise InputError(f"interleave {header['interleave']} with data type {header['data type']} is not supported")
    dtype = np.dtype((">" if int(header.get("byte order", 0)) else "<") + code)
    offset, shape = int(header.get("header offset", 0)), tuple(sizes[axis] for axis in axes)

    needed = offset + math.prod(shape) * dtype.itemsize
    if int(header.get("file compression", 0)):
        with gzip.open(data_path) as stream:
            content = np.frombuffer(stream.read(needed), np.uint8)
    else:
        content = np.memmap(data_path, mode="r")
    if len(content) < needed:
        raise InputError(f"{data_path.name} is truncated: {len(content):,} bytes, but the header needs {needed:,}")
    pixels = content[offset:needed].view(dtype).reshape(shape).transpose([axes.index(axis) for axis in "yxb"])

    wavelengths = np.array([value for value in header.get("wavelength", []) if value], float)
    if len(wavelengths) and wavelengths.max() < 30:  # micrometres
        wavelengths *= 1000
    return Page(
        pixels,
        is_cube=True,
        wavelengths=wavelengths if len(wavelengths) == sizes["b"] else None,
        no_data=float(header["data ignore value"]) if "data ignore value" in header else None,
    )

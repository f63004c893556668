"""MATLAB files, version 7.3 (HDF5) and earlier."""

from typing import BinaryIO

import numpy as np

from inkml.io.arrays import bands_last
from inkml.io.page import Page, check_size
from inkml.records import InputError


def read_array(stream: BinaryIO, dimensions: int, variable: str | None = None) -> np.ndarray:
    """The named variable, or else the file's only picture-sized one with that many dimensions."""
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(stream)[0] < 2:
        name = _choose({name: shape for name, shape, _ in whosmat(stream)}, dimensions, variable)
        return loadmat(stream, variable_names=[name])[name]
    import h5py

    with h5py.File(stream) as file:
        shapes = {name: item.shape[::-1] for name, item in file.items() if isinstance(item, h5py.Dataset)}
        return file[_choose(shapes, dimensions, variable)][()].T  # stored in column order


def _choose(shapes: dict[str, tuple[int, ...]], dimensions: int, variable: str | None) -> str:
    fitting = [name for name, shape in shapes.items() if len(shape) == dimensions and min(shape[:2]) > 1]
    if variable is not None:
        fitting = [name for name in fitting if name == variable]
    if len(fitting) != 1:
        found = ", ".join(f"{name} {list(shape)}" for name, shape in list(shapes.items())[:8]) or "nothing"
        hint = "; choose with cube.variable=NAME" if fitting else ""
        raise InputError(f"expected one {dimensions}-D array{f' {variable}' if variable else ''}, found {found}{hint}")
    check_size(*sorted((*shapes[fitting[0]], 1), reverse=True)[:3])
    return fitting[0]


def read_matlab(stream: BinaryIO, variable: str | None) -> Page:
    return Page(Page.of(bands_last(read_array(stream, 3, variable))).pixels, is_cube=True)

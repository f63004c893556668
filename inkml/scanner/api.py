"""`inkml.scan`, `inkml.scan_many` and `inkml.compare`."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from inkml.io.documents import PathLike, find_documents, open_document
from inkml.io.masks import read_mask
from inkml.io.page import Page
from inkml.io.tables import read_regions, regions_for
from inkml.records import Box, Comparison, InputError, PageResult
from inkml.scanner.comparison import Sample, compare_samples
from inkml.scanner.predictor import ModelLike, Scanner, SettingsLike, Task

Source = PathLike | np.ndarray | torch.Tensor
Regions = PathLike | Iterable[Sequence[int]]


def _page_of(array: np.ndarray | torch.Tensor, scanner: Scanner) -> Page:
    pixels = array.detach().cpu().numpy() if isinstance(array, torch.Tensor) else np.asarray(array)
    return Page.of(pixels).as_kind(scanner.settings.kind)


def _box(corners: Sequence[int]) -> Box:
    if len(corners) != 4 or any(value != int(value) for value in corners):
        raise InputError(f"expected a box of four whole numbers x0, y0, x1, y1, got {corners}")
    return Box(*map(int, corners))


def scan(
    path_or_array: Source,
    regions: Regions | None = None,
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    windows: bool = False,
) -> PageResult:
    """Judge one page: a file, a folder of band images, or an ``[H, W, bands]`` array.

    Args:
        regions: ``(x0, y0, x1, y1)`` boxes, or a CSV of them.
        settings: nested or dotted keys, as for ``--set``.
        windows: also give the sliding-window view.

    Raises:
        InputError: the input cannot be used.
        SettingsError: a setting, the model or the device is wrong.
    """
    scanner = Scanner(model, settings, device, windows)
    table = read_regions(regions) if isinstance(regions, str | os.PathLike) else None
    boxes = None if regions is None or isinstance(regions, str | os.PathLike) else [_box(each) for each in regions]
    if isinstance(path_or_array, str | os.PathLike):
        document = open_document(path_or_array)
        page = document.read_only_page(scanner.settings)
        boxes = boxes if table is None else regions_for(table, document).get(1, [])
        task = Task(page, boxes, str(document.path), 1, document.sha256())
    elif table is not None:
        raise InputError("a CSV of regions names files; give an array its boxes directly")
    else:
        page = _page_of(path_or_array, scanner)
        task = Task(page, boxes, sha256=hashlib.sha256(np.ascontiguousarray(page.pixels).data).hexdigest())
    (result,) = scanner.judge([task])
    if result.verdict == "error":
        raise InputError(result.reason)
    return result


def scan_many(
    inputs: PathLike | Iterable[PathLike],
    regions: PathLike | None = None,
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    windows: bool = False,
) -> Iterator[PageResult]:
    """Judge every page under files and folders. A page that fails gets the verdict ``error``, and the rest go on."""
    scanner = Scanner(model, settings, device, windows)
    table = None if regions is None else read_regions(regions)
    documents = find_documents([inputs] if isinstance(inputs, str | os.PathLike) else inputs, scanner.settings.kind)
    return (
        scanner.judge([task])[0]
        for document in documents
        for task in scanner.read(document, None if table is None else regions_for(table, document))
    )


def _sample(source: Source | tuple[Source, Sequence[int]], mask: Source | None, name: str, scanner: Scanner) -> Sample:
    source, box = (source[0], _box(source[1])) if isinstance(source, tuple) else (source, None)
    labels = (
        None if mask is None else read_mask(Path(mask)) if isinstance(mask, str | os.PathLike) else np.asarray(mask)
    )
    if not isinstance(source, str | os.PathLike):
        return Sample(name, _page_of(source, scanner), box, labels)
    path = os.fspath(source)
    if box is None and not Path(path).exists() and (match := re.fullmatch(r"(.+):([-\d., ]*,[-\d., ]*)", path)):
        if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*){3}", match[2]):
            raise InputError(f"{path}: expected FILE:x0,y0,x1,y1 in whole numbers")
        path, box = match[1], Box(*map(int, match[2].split(",")))
    return Sample(path, open_document(path).read_only_page(scanner.settings), box, labels)


def compare(
    a: Source | tuple[Source, Sequence[int]],
    b: Source | tuple[Source, Sequence[int]],
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    mask_a: Source | None = None,
    mask_b: Source | None = None,
) -> Comparison:
    """Compare the ink of two pieces of writing; the order does not matter.

    Each is a file, an array, ``"FILE:x0,y0,x1,y1"`` or ``(file or array, box)``. For cubes, a mask that is not
    zero on the writing may choose the pixels. Raises as `scan` does.
    """
    scanner = Scanner(model, settings, device)
    return compare_samples(_sample(a, mask_a, "a", scanner), _sample(b, mask_b, "b", scanner), scanner)

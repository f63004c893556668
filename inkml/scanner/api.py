"""`inkml.scan`, `inkml.scan_many` and `inkml.compare`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from inkml.io.documents import Document, PathLike, find_documents
from inkml.io.masks import read_mask
from inkml.io.reading import Source
from inkml.io.sources import PageLike, open_source, split_batch
from inkml.io.tables import RegionTable, read_regions, regions_for
from inkml.records import Box, Comparison, InputError, PageResult
from inkml.scanner.arguments import FieldsLike, box_of
from inkml.scanner.comparison import Sample, compare_samples
from inkml.scanner.predictor import BoxesByPage, ModelLike, Scanner, SettingsLike, Task

Regions = PathLike | Iterable[Sequence[int]]
MaskLike = PathLike | np.ndarray | torch.Tensor


def scan(
    path_or_array: PageLike,
    regions: Regions | None = None,
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    windows: bool = False,
    fields: FieldsLike = None,
) -> PageResult:
    """Judge one page: a path, bytes, a file object, a Pillow image, an array or a tensor.

    ``regions`` are ``(x0, y0, x1, y1)`` boxes, or a CSV of them. The other arguments are those of `Scanner`.

    Raises:
        InputError: the input cannot be used.
        SettingsError: a setting, the model or the device is wrong.
    """
    scanner, source = Scanner(model, settings, device, windows, fields=fields), open_source(path_or_array)
    boxes: Sequence[Box] | None
    if isinstance(regions, str | os.PathLike):
        boxes = _boxes_in(read_regions(regions), source).get(1, [])
    else:
        boxes = None if regions is None else [box_of(each) for each in regions]
    path = None if source.path is None else str(source.path)
    (result,) = scanner.judge([Task(source.read_only_page(scanner.settings), boxes, path, 1, source.sha256())])
    if result.verdict == "error":
        raise InputError(result.reason)
    return result


def scan_many(
    inputs: PageLike | Iterable[PageLike],
    regions: PathLike | None = None,
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    windows: bool = False,
    fields: FieldsLike = None,
) -> Iterator[PageResult]:
    """Judge pages as `scan` takes them, and all under folders and globs, in order and in batches.

    A page that fails gets the verdict ``error``, and the rest go on.
    """
    scanner = Scanner(model, settings, device, windows, fields=fields)
    table = None if regions is None else read_regions(regions)
    is_lazy = isinstance(inputs, Iterator) and not hasattr(inputs, "read")
    given = iter(inputs if is_lazy else split_batch(inputs))
    if (first := next(given, None)) is None:
        raise InputError("the list of inputs is empty")
    sources = (
        source
        for each in chain([first], given)
        for source in (
            find_documents([each], scanner.settings.kind)
            if isinstance(each, str | os.PathLike)
            else [open_source(each)]
        )
    )
    return scanner.stream(
        task for each in sources for task in scanner.read(each, None if table is None else _boxes_in(table, each))
    )


def _boxes_in(table: RegionTable, source: Source) -> BoxesByPage:
    if not isinstance(source, Document):
        raise InputError(f"a CSV of regions names files, so it has no boxes for {source.label}; pass those to scan")
    return regions_for(table, source)


def _sample(page: PageLike | tuple[PageLike, Sequence[int]], mask: MaskLike | None, scanner: Scanner) -> Sample:
    page, box = (page[0], box_of(page[1])) if isinstance(page, tuple) else (page, None)
    may_hold_box = isinstance(page, str | os.PathLike) and box is None and not os.path.lexists(page)
    if may_hold_box and (match := re.fullmatch(r"(.+):([-\d., ]*,[-\d., ]*)", os.fspath(page))):
        if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*){3}", match[2]):
            raise InputError(f"{page}: expected FILE:x0,y0,x1,y1 in whole numbers")
        page, box = match[1], Box(*map(int, match[2].split(",")))
    if isinstance(mask, str | os.PathLike):
        mask = read_mask(Path(mask))
    labels = None if mask is None else np.asarray(mask.cpu() if isinstance(mask, torch.Tensor) else mask)
    source = open_source(page)
    return Sample(source.label, source.read_only_page(scanner.settings), box, labels)


def compare(
    a: PageLike | tuple[PageLike, Sequence[int]],
    b: PageLike | tuple[PageLike, Sequence[int]],
    model: ModelLike = "default",
    settings: SettingsLike = None,
    device: str | torch.device = "auto",
    mask_a: MaskLike | None = None,
    mask_b: MaskLike | None = None,
) -> Comparison:
    """Compare the ink of two pieces of writing; the order does not matter.

    Each is a page as `scan` takes it, ``"FILE:x0,y0,x1,y1"`` or ``(page, box)``. For cubes, a mask that is not
    zero on the writing may choose the pixels. Raises as `scan` does.
    """
    scanner = Scanner(model, settings, device)
    return compare_samples(_sample(a, mask_a, scanner), _sample(b, mask_b, scanner), scanner)

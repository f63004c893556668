"""The steps of the scan path that are worth a GPU. Arrays go in and come out, so another process can run them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from inkml.features.measure import Packed, canvas_pixels
from inkml.models.pair_model import PairModel
from inkml.models.writing_finder import WritingFinder
from inkml.ops.devices import is_synchronous
from inkml.ops.pointsets import block_elements
from inkml.scans.describe import Sums, sum_packed
from inkml.writing.detection import writing_maps


class DeviceSteps(NamedTuple):
    batch_values: int  # a batch ends once its pages hold so many. A CPU is fastest with one page in its cache
    canvas_pixels: int
    maps: Callable[..., list[np.ndarray]]
    sums: Callable[[list[Packed]], Sums]

    @classmethod
    def of(cls, finder: WritingFinder, model: PairModel, device: torch.device) -> DeviceSteps:
        values = 0 if is_synchronous(device) else 4 * block_elements(device)
        return cls(values, canvas_pixels(device), partial(writing_maps, finder), partial(sum_packed, model))

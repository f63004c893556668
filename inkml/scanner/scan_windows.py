"""The sliding-window view of a colour scan, which is a cube with three bands."""

import numpy as np
import torch

from inkml.cubes.spectra import InkPixels
from inkml.cubes.windows import labelled_windows
from inkml.records import Finding, Window
from inkml.settings import Settings


def windows_of(rgb: np.ndarray, finding: Finding, settings: Settings, device: torch.device) -> list[Window]:
    assert finding.ink_map is not None
    x, y = np.nonzero(finding.ink_map.T >= 0)
    line_map = np.zeros(finding.ink_map.shape, np.int16)
    for region in finding.regions:
        line_map[region.box.slices] = region.line
    columns = (x, y, rgb[y, x].astype(np.float32), line_map[y, x], finding.ink_map[y, x])
    across, down, spectra, lines, inks = (torch.from_numpy(each.copy()) for each in columns)
    ink = InkPixels(across, down, spectra.to(device), (rgb.shape[0], rgb.shape[1]))
    return labelled_windows(ink, lines.long(), inks.long(), settings)

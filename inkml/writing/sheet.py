"""A whole page with its paper, light and surroundings taken away."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import blur, dilate, erode, resize
from inkml.features.strokes import luma
from inkml.ops.devices import upload
from inkml.writing.lines import mask_stroke_width

THICKEST, THINNEST = 4.0, 1.25  # stroke widths, in pixels, that the finder was trained around
SMALL_PAGE = 1200
DESK_CONTRAST = 0.5
SOLID = 0.55  # of the paper beside it
SHARP_EDGE, EDGE_MARGIN = 0.4, 3  # a step in log brightness; pixels of the paper map


@dataclass(frozen=True)
class FlatPage:
    absorption: Tensor  # [3, H / shrink, W / shrink], 0 off the sheet
    plain: Tensor  # [H / shrink, W / shrink]: away from solid shapes, whose rims look like strokes
    shrink: int


def paper_of(rgb: Tensor) -> Tensor:
    """The paper at a quarter of the size: a closing, which removes strokes and keeps the sheet's edges."""
    cells = functional.avg_pool2d(dilate(rgb, 1).float(), 4, ceil_mode=True)
    return blur(erode(dilate(cells, 2), 2), 0.7)


def absorption_of(rgb: Tensor, paper: Tensor | None = None) -> Tensor:
    paper = paper_of(rgb) if paper is None else paper
    return resize(paper, *rgb.shape[1:]).clamp_(min=8).reciprocal_().mul_(rgb).neg_().add_(1).clamp_(min=-0.2)


def marks_of(darkness: Tensor, floor: float = 0.15) -> Tensor:
    """Every stroke, printed or written, down to 40% of its depth."""
    peak = dilate(darkness, 2)
    return (darkness > 0.4 * peak) & (peak > floor)


def find_sheet(paper: Tensor) -> Tensor:
    """``[h, w]``: all of a scan, or in a photo the bright sheet on a darker desk."""
    whiteness = paper.amin(0).clamp(0, 255).byte().cpu().numpy()
    bright = cv2.threshold(whiteness, 0, 1, cv2.THRESH_OTSU)[1] > 0
    rim = np.concatenate([bright[0], bright[-1], bright[:, 0], bright[:, -1]])
    if (
        not bright.any()
        or rim.mean() > 0.5
        or np.median(whiteness[~bright]) > DESK_CONTRAST * np.median(whiteness[bright])
    ):
        return torch.ones_like(paper[0], dtype=torch.bool)
    # Shadow and tint on the sheet are still far whiter than the desk.
    level = np.sqrt((np.median(whiteness[~bright]) + 1.0) * np.median(whiteness[bright]))
    outlines = cv2.findContours((whiteness > level).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    sharp = cv2.morphologyEx(np.log(whiteness + np.float32(8)), cv2.MORPH_GRADIENT, np.ones((3, 3))) > SHARP_EDGE
    largest = max(map(cv2.contourArea, outlines))
    sheets = [_inside_edges(each[:, 0], sharp) for each in outlines if cv2.contourArea(each) >= 0.15 * largest]
    return torch.from_numpy(np.any(sheets, 0)).to(paper.device)


def _inside_edges(outline: np.ndarray, sharp: np.ndarray) -> np.ndarray:
    """Inside four straight edges. Where a lamp's reflection joins the desk to the sheet, the outline is not sharp."""
    corners = cv2.boxPoints(cv2.minAreaRect(outline))
    outward = corners + np.roll(corners, 1, 0) - 2 * corners.mean(0)
    side = ((outline - corners.mean(0)) @ outward.T / np.square(outward).sum(1).clip(1)).argmax(1)
    y, x = np.ogrid[: sharp.shape[0], : sharp.shape[1]]
    inside = cv2.fillConvexPoly(np.zeros(sharp.shape, np.uint8), cv2.convexHull(outline), 1) > 0
    for number, direction in enumerate(outward):
        edge = outline[(side == number) & sharp[outline[:, 1], outline[:, 0]]]
        if len(edge) > max(1, 0.2 * (side == number).sum()):
            dx, dy, x0, y0 = cv2.fitLine(edge, cv2.DIST_L1, 0, 0.01, 0.01).ravel()
            inside &= np.sign(dy * direction[0] - dx * direction[1]) * (dy * (x - x0) - dx * (y - y0)) < -EDGE_MARGIN
    return inside


def _flatten_at(rgb: np.ndarray, shrink: int, device: torch.device) -> FlatPage:
    height, width = (max(1, side // shrink) for side in rgb.shape[:2])
    small = cv2.resize(rgb[: height * shrink, : width * shrink], (width, height), interpolation=cv2.INTER_AREA)
    pixels = upload(torch.from_numpy(small), device).permute(2, 0, 1).contiguous()
    paper = paper_of(pixels)
    absorption, sheet = absorption_of(pixels, paper), find_sheet(paper)
    if not sheet.all():
        absorption *= resize(sheet[None].float(), height, width) > 0.99
    level = luma(paper)
    solid = dilate(level < SOLID * dilate(level, 3), 2)
    return FlatPage(absorption, resize(solid[None].float(), height, width)[0] < 0.5, shrink)


def flatten(rgb: np.ndarray, device: torch.device, coarse: bool = False) -> FlatPage:
    """Shrink ``[H, W, 3]`` until its strokes are about two pixels wide. A file's dpi tag plays no part.

    The search starts from half size, except for a small page or one known to be ``coarse``, as cubes are.
    """
    page = _flatten_at(rgb, 1 if coarse or max(rgb.shape) <= SMALL_PAGE else 2, device)
    for _ in range(3):
        width = mask_stroke_width(marks_of(luma(page.absorption), 0.3))
        if width > THICKEST:
            page = _flatten_at(rgb, 2 * page.shrink, device)
        elif 0 < width < THINNEST and page.shrink == 2:
            return _flatten_at(rgb, 1, device)
        else:
            break
    return page

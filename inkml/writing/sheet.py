"""A whole page with its paper, light and surroundings taken away."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.filters import blur, dilate, erode, planes_of, resize
from inkml.features.strokes import luma, within_strokes
from inkml.ops.devices import upload
from inkml.writing.scale import choose_shrink, shrunk

DARKEST_PAPER = 48  # of 255. Dividing by less would make marks of the noise in a shadow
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
    # With the columns taken as channels, whole rows are averaged at once, which is several times faster.
    rows = functional.avg_pool2d(dilate(rgb, 1).float()[:, :, None].permute(0, 3, 1, 2), (4, 1), ceil_mode=True)
    cells = functional.avg_pool2d(rows[..., 0].mT, (1, 4), ceil_mode=True)
    return blur(erode(dilate(cells, 2), 2), 0.7)


def absorption_of(rgb: Tensor, paper: Tensor | None = None) -> Tensor:
    paper = paper_of(rgb) if paper is None else paper
    paper = resize(paper, *rgb.shape[1:])
    missing = rgb.to(paper.dtype, copy=True)
    return torch.sub(paper, missing, out=missing).div_(paper.clamp_(min=DARKEST_PAPER)).clamp_(min=-0.2)


def darkness_of(absorption: Tensor) -> Tensor:
    """``[3, ...]`` to ``[...]``. Red and yellow ink is bright, and counts by its darkest channel."""
    return luma(absorption).clamp_(min=absorption.amax(0).mul_(0.7))


def marks_of(darkness: Tensor, floor: float = 0.15) -> Tensor:
    """Every stroke, printed or written, down to 40% of its depth."""
    return within_strokes(darkness, dilate(darkness, 2), floor)


def find_sheet(whiteness: np.ndarray) -> np.ndarray | None:
    """``[h, w]``: in a photo, the bright sheet on a darker desk. None where the sheet fills the picture."""
    bright = cv2.threshold(whiteness, 0, 1, cv2.THRESH_OTSU)[1] > 0
    rim = np.concatenate([bright[0], bright[-1], bright[:, 0], bright[:, -1]])
    if (
        not bright.any()
        or rim.mean() > 0.5
        or np.median(whiteness[~bright]) > DESK_CONTRAST * np.median(whiteness[bright])
    ):
        return None
    # Shadow and tint on the sheet are still far whiter than the desk.
    level = np.sqrt((np.median(whiteness[~bright]) + 1.0) * np.median(whiteness[bright]))
    outlines = cv2.findContours((whiteness > level).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    sharp = cv2.morphologyEx(np.log(whiteness + np.float32(8)), cv2.MORPH_GRADIENT, np.ones((3, 3))) > SHARP_EDGE
    largest = max(map(cv2.contourArea, outlines))
    sheets = [_inside_edges(each[:, 0], sharp) for each in outlines if cv2.contourArea(each) >= 0.15 * largest]
    return np.any(sheets, 0)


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


def flatten_batch(pages: Tensor) -> tuple[Tensor, Tensor]:
    """`FlatPage`'s absorption and plain, each with a leading ``B``, for ``[B, 3, H, W]`` pages that are shrunk."""
    planes, size = pages.flatten(0, 1), pages.shape[2:]
    paper = paper_of(planes)
    absorption, paper = absorption_of(planes, paper).view(pages.shape), paper.unflatten(0, pages.shape[:2])
    for page, whiteness in zip(absorption, paper.amin(1).clamp(0, 255).byte().cpu().numpy(), strict=True):
        if (sheet := find_sheet(whiteness)) is not None:
            page *= resize(upload(torch.from_numpy(sheet), pages.device)[None].float(), *size).gt_(0.99)
    level = luma(paper.transpose(0, 1))
    solid = dilate(level < SOLID * dilate(level, 3), 2)
    return absorption, resize(solid.float(), *size).lt_(0.5).bool()


def flatten_at(rgb: np.ndarray, shrink: int, device: torch.device) -> FlatPage:
    absorption, plain = flatten_batch(upload(torch.from_numpy(planes_of(shrunk(rgb, shrink))), device)[None])
    return FlatPage(absorption[0], plain[0], shrink)


def flatten(rgb: np.ndarray, device: torch.device, coarse: bool = False) -> FlatPage:
    """``[H, W, 3]``, shrunk until its strokes are about two pixels wide."""
    return flatten_at(rgb, choose_shrink(rgb, coarse), device)

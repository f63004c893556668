"""What the ink encoder sees: colour and texture at single pixels of a stroke.

No feature changes when the page is turned or mirrored, and none reaches far enough to show a letter's shape.
Only the patch around each sampled pixel is filtered, so the cost follows the number of samples, not the page's area.
"""

from functools import cache, reduce

import torch
from torch import Tensor

from inkml.features.filters import blur
from inkml.features.strokes import LUMA, Strokes
from inkml.ops.pointsets import block_elements

SAMPLES = 768  # that describe a word by itself
FEATURES, HUES = 25, 8
# Columns. Chroma is kept sharp and blurred, each beside the darkness at the same sharpness.
SHARP_DARKNESS, SHARP_CHROMA = 0, slice(1, 3)
SOFT_DARKNESS, SOFT_CHROMA = 3, slice(4, 6)
AROUND = slice(7, 10)  # darkness under two wider blurs, and the greatest beside the pixel
PEAK, GRADIENT, GRAIN = 10, 12, 22  # the darkness nearby; its slope; its curvature along the stroke
PROPORTIONAL = slice(0, FEATURES - 2)  # these scale with the ink's absorption
REACH, CHROMA_REACH, GRAIN_REACH = 7, 3, 4


def _around(image: Tensor, reach: int) -> Tensor:
    """The middle of ``[side, side, ...]``."""
    middle = len(image) // 2
    return image[middle - reach : middle + reach + 1, middle - reach : middle + reach + 1]


@cache
def _kernels(device: torch.device) -> tuple[Tensor, ...]:
    """Each blur as rows of weights, found by blurring every one-pixel image.

    Those of darkness are along one axis, to be applied to both in turn. The others are over a whole patch.
    """

    def over_patch(reach: int, sigma: float) -> Tensor:
        impulses = torch.eye((2 * reach + 1) ** 2).unflatten(1, (2 * reach + 1, -1))
        return blur(impulses, sigma)[None, :, reach, reach]

    def along_axis(reach: int, *sigmas: float) -> Tensor:
        responses = reduce(blur, sigmas, torch.eye(2 * REACH + 1)[:, None])
        return responses[:, 0, REACH - reach : REACH + reach + 1].T

    with torch.inference_mode(False):
        darkness = [along_axis(3, 0.8), along_axis(1, 0.8, 1.4), along_axis(0, 0.8, 1.4, 2.5), along_axis(0, 1.2)]
        kernels = torch.cat(darkness), over_patch(CHROMA_REACH, 1.2), over_patch(GRAIN_REACH, 1.5)
        return tuple(each.contiguous().to(device) for each in kernels)


def _patches(planes: Tensor, places: Tensor, reach: int) -> Tensor:
    """``[side, side, C, N]`` around flat ``places`` of contiguous ``[C, H, W]`` planes."""
    (count, height, width), side = planes.shape, 2 * reach + 1
    shifted = planes.as_strided(
        (side, side, count, height * width - (side - 1) * (width + 1)), (width, 1, height * width, 1)
    )
    return shifted.gather(3, (places - reach * (width + 1)).expand(side, side, count, -1))


def pixel_features(strokes: Strokes, places: Tensor, roughness: Tensor) -> Tensor:
    """``[N, FEATURES]`` in half precision, at flat ``places`` that lie at least `REACH` inside the tiles."""
    parts = places.split(block_elements(places.device) // 64)
    columns = torch.cat([_features_at(strokes, part) for part in parts], 1)
    return torch.cat([columns, roughness[None]]).half().T.contiguous()


def _features_at(strokes: Strokes, places: Tensor) -> Tensor:
    blurs, soften, spread = _kernels(places.device)
    patch = _patches(strokes.darkness[None], places, REACH)[:, :, 0]
    colour = _patches(strokes.absorption, places, CHROMA_REACH)
    sides, down = [7, 3, 1, 1], (blurs @ patch.flatten(1)).unflatten(1, patch.shape[1:])
    fine, medium, wide, soft = (
        torch.bmm(across.expand(len(rows), -1, -1), rows).flatten(0, 1)
        for across, rows in zip(blurs.split(sides), down.split(sides), strict=True)
    )
    sharp = _around(patch, 1).flatten(0, 1)
    nine = torch.stack([sharp, _around(fine.unflatten(0, (7, 7)), 1).flatten(0, 1), medium], 1)
    north_west, north, north_east, west, middle, east, south_west, south, south_east = nine
    dx, dy = (east - west) / 2, (south - north) / 2
    dxx, dyy = east + west - 2 * middle, south + north - 2 * middle
    dxy = (south_east + north_west - south_west - north_east) / 4
    mean_curvature, anisotropy = (dxx + dyy) / 2, _length((dxx - dyy) / 2, dxy)

    # Change along the stroke shows how evenly the pen lays its ink.
    near = _around(patch, GRAIN_REACH + 1)
    gx, gy = near[1:-1, 2:] - near[1:-1, :-2], near[2:, 1:-1] - near[:-2, 1:-1]
    xx, yy, xy = (spread @ product.flatten(0, 1) for product in (gx * gx, gy * gy, gx * gy))
    across = torch.atan2(2 * xy, xx - yy) / 2
    cos, sin = across.cos(), across.sin()
    return torch.cat(
        [
            middle[:1],
            *_chroma(colour[CHROMA_REACH, CHROMA_REACH]),
            soft,
            *_chroma((soften @ colour.view(soften.shape[1], -1)).view(3, -1)),
            middle[1:],
            wide,
            sharp.amax(0, keepdim=True),
            fine.amax(0, keepdim=True),
            sharp.amin(0, keepdim=True),
            _length(dx, dy),
            mean_curvature + anisotropy,
            mean_curvature - anisotropy,
            (dy[0] * cos - dx[0] * sin).abs(),
            (dxx[0] * sin**2 + dyy[0] * cos**2 - 2 * dxy[0] * sin * cos).abs(),
            _length(xx - yy, 2 * xy) / (xx + yy + 4e-4),
        ]
    )


def _chroma(absorption: Tensor) -> tuple[Tensor, Tensor]:
    red, green, blue = absorption[:, None]
    return red - green, (red + green) / 2 - blue


def _length(x: Tensor, y: Tensor) -> Tensor:
    return x.square().addcmul_(y, y).sqrt_()


def channels(darkness: Tensor, red_green: Tensor, yellow_blue: Tensor) -> Tensor:
    """``[3, ...]``: the absorption of red, green and blue."""
    yellow = darkness + (LUMA[1] - LUMA[0]) / 2 * red_green + LUMA[2] * yellow_blue
    return torch.stack([yellow + red_green / 2, yellow - red_green / 2, yellow - yellow_blue])


def optical_density(absorption: Tensor) -> Tensor:
    return (1.05 - absorption).clamp(min=0.03).log().neg()


def with_hues(features: Tensor) -> Tensor:
    """Append `HUES` columns that hardly depend on how thickly the ink lies: chroma over darkness, and its
    counterpart in optical density, each sharp and blurred.
    """
    darkness, red_green, yellow_blue = features[..., :6].unflatten(-1, (2, 3)).movedim(-1, 0).contiguous()
    red, green, blue = optical_density(channels(darkness, red_green, yellow_blue))
    density, darkness = (red + green + blue).clamp_(min=0) / 3 + 0.15, darkness.clamp(min=0) + 0.1
    hues = [red_green / darkness, yellow_blue / darkness, (red - green) / density, ((red + green) / 2 - blue) / density]
    return torch.cat([features, *hues], -1)

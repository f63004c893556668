"""What the ink encoder sees: colour and texture at single pixels of a stroke.

No feature changes when the page is turned or mirrored, and none reaches far enough to show a letter's shape.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from inkml.features.filters import blur, dilate, erode, pad_edges
from inkml.features.strokes import LUMA, Strokes

SAMPLES, DRAWN = 768, 1280  # describe a word; and are drawn, so that its pieces have enough
FEATURES, HUES = 25, 8
# Columns. Chroma is kept sharp and blurred, each beside the darkness at the same sharpness.
SHARP_DARKNESS, SHARP_CHROMA = 0, slice(1, 3)
SOFT_DARKNESS, SOFT_CHROMA = 3, slice(4, 6)
PROPORTIONAL = slice(0, FEATURES - 2)  # these scale with the ink's absorption
GOLDEN_RATIO = round(0.6180339887498949 * 2**32)


class PixelSample(NamedTuple):
    """Any run of consecutive rows is spread evenly over the word."""

    features: Tensor  # [DRAWN, FEATURES]
    places: Tensor  # [DRAWN], into the flattened crop
    pixels: int  # that there were to choose from

    def within(self, pieces: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        """For ``[P, H, W]`` masks: ``[P, samples, FEATURES]``, and each piece's share of `pixels`."""
        inside = pieces.flatten(1)[:, self.places]
        hits, order = inside.sum(1, keepdim=True), (~inside).byte().argsort(stable=True)
        rows = order.gather(1, torch.arange(samples, device=hits.device) % hits.clamp(min=1))
        return self.features[rows], hits[:, 0] * self.pixels // DRAWN


def pixel_features(strokes: Strokes) -> PixelSample:
    """Of pixels on and beside the strokes."""
    darkness, (red, green, blue) = strokes.darkness, strokes.absorption
    places = (dilate(strokes.mask, 1) & strokes.clear).flatten().nonzero()[:, 0]
    # Multiples of the golden ratio, in fixed point since not every device has float64.
    spread = (torch.arange(DRAWN, device=places.device) * GOLDEN_RATIO % 2**32 * len(places)) >> 32
    if not len(places):
        return PixelSample(darkness.new_zeros(DRAWN, FEATURES).half(), spread, 0)
    chosen = places[spread]

    colour = torch.stack([darkness, red - green, (red + green) / 2 - blue])
    fine = blur(darkness, 0.8)
    medium = blur(fine, 1.4)
    surroundings = [fine, medium, blur(medium, 2.5), dilate(darkness, 1), dilate(fine, 3), erode(darkness, 1)]
    columns = [*torch.cat([colour, blur(colour, 1.2), torch.stack(surroundings)]).flatten(1).index_select(1, chosen)]

    padded = pad_edges(torch.stack([darkness, fine, medium]), 1)
    row = padded.shape[2]
    centre = chosen + 2 * (chosen // darkness.shape[1]) + row + 1

    steps = torch.arange(-1, 2, device=chosen.device)
    around = (steps[:, None] * row + steps).flatten()
    nine = padded.flatten(1).index_select(1, (around[:, None] + centre).flatten()).view(3, 9, -1).unbind(1)
    north_west, north, north_east, west, middle, east, south_west, south, south_east = nine
    dx, dy = (east - west) / 2, (south - north) / 2
    dxx, dyy = east + west - 2 * middle, south + north - 2 * middle
    dxy = (south_east + north_west - south_west - north_east) / 4
    mean_curvature, anisotropy = (dxx + dyy) / 2, torch.hypot((dxx - dyy) / 2, dxy)
    columns += [*torch.hypot(dx, dy), *(mean_curvature + anisotropy), *(mean_curvature - anisotropy)]

    # Change along the stroke shows how evenly the pen lays its ink.
    gx, gy = padded[0, 1:-1, 2:] - padded[0, 1:-1, :-2], padded[0, 2:, 1:-1] - padded[0, :-2, 1:-1]
    xx, yy, xy = blur(torch.stack([gx * gx, gy * gy, gx * gy]), 1.5).flatten(1).index_select(1, chosen)
    across = torch.atan2(2 * xy, xx - yy) / 2
    cos, sin = across.cos(), across.sin()
    columns += [
        (dy[0] * cos - dx[0] * sin).abs(),
        (dxx[0] * sin**2 + dyy[0] * cos**2 - 2 * dxy[0] * sin * cos).abs(),
        torch.hypot(xx - yy, 2 * xy) / (xx + yy + 4e-4),
        _paper_roughness(strokes).expand(len(chosen)),
    ]
    return PixelSample(torch.stack(columns).half().T, chosen, len(places))


def with_hues(features: Tensor) -> Tensor:
    """Append `HUES` columns that hardly depend on how thickly the ink lies: chroma over darkness, and its
    counterpart in optical density, each sharp and blurred.
    """
    darkness, red_green, yellow_blue = features[..., :6].unflatten(-1, (2, 3)).movedim(-1, 0).contiguous()
    yellow = darkness + (LUMA[1] - LUMA[0]) / 2 * red_green + LUMA[2] * yellow_blue
    absorption = torch.stack([yellow + red_green / 2, yellow - red_green / 2, yellow - yellow_blue])
    red, green, blue = (1.05 - absorption).clamp_(min=0.03).log_().neg_()
    density, darkness = (red + green + blue).clamp_(min=0) / 3 + 0.15, darkness.clamp(min=0) + 0.1
    hues = [red_green / darkness, yellow_blue / darkness, (red - green) / density, ((red + green) / 2 - blue) / density]
    return torch.cat([features, *hues], -1)


def _paper_roughness(strokes: Strokes) -> Tensor:
    """On patterned paper the colour under a stroke is uncertain, and so is the ink's."""
    bare = ~dilate(strokes.mask, 2) & strokes.clear
    return (strokes.absorption.abs().amax(0).clamp(max=0.2) * bare).sum() / bare.sum().clamp(min=1)

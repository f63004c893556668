"""What the ink encoder sees: colour and texture at single pixels of a stroke.

No feature changes when the page is turned or mirrored, and none reaches far enough to show a letter's shape.
"""

import torch
from torch import Tensor

from inkml.ink.filters import blur, dilate, erode, pad_edges
from inkml.ink.strokes import Strokes

SAMPLES = 768
FEATURES = 25
# Columns. Chroma is kept sharp and blurred, each beside the darkness at the same sharpness.
SHARP_DARKNESS, SHARP_CHROMA = 0, slice(1, 3)
SOFT_DARKNESS, SOFT_CHROMA = 3, slice(4, 6)
PROPORTIONAL = slice(0, FEATURES - 2)  # these scale with the ink's absorption
GOLDEN_RATIO = 0.6180339887498949


def pixel_features(strokes: Strokes) -> tuple[Tensor, int]:
    """``[SAMPLES, FEATURES]`` for pixels on and beside the strokes, and how many such pixels there are.

    Any run of consecutive samples is spread evenly over the word.
    """
    darkness, (red, green, blue) = strokes.darkness, strokes.absorption
    places = (dilate(strokes.mask, 1) & strokes.clear).flatten().nonzero()[:, 0]
    if not len(places):
        return darkness.new_zeros(SAMPLES, FEATURES), 0
    spread = (torch.arange(SAMPLES, dtype=torch.float64) * GOLDEN_RATIO % 1 * len(places)).long()
    chosen = places[spread.to(places.device)]

    colour = torch.stack([darkness, red - green, (red + green) / 2 - blue])
    fine = blur(darkness, 0.8)
    medium = blur(fine, 1.4)
    surroundings = [fine, medium, blur(medium, 2.5), dilate(darkness, 1), dilate(fine, 3), erode(darkness, 1)]
    columns = [*torch.cat([colour, blur(colour, 1.2), torch.stack(surroundings)]).flatten(1)[:, chosen]]

    padded = pad_edges(torch.stack([darkness, fine, medium]), 1)
    row = padded.shape[2]
    centre = chosen + 2 * (chosen // darkness.shape[1]) + row + 1

    def at(down: int, right: int) -> Tensor:
        return padded.flatten(1)[:, centre + down * row + right]

    middle, east, west, south, north = at(0, 0), at(0, 1), at(0, -1), at(1, 0), at(-1, 0)
    dx, dy = (east - west) / 2, (south - north) / 2
    dxx, dyy = east + west - 2 * middle, south + north - 2 * middle
    dxy = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
    mean_curvature, anisotropy = (dxx + dyy) / 2, torch.hypot((dxx - dyy) / 2, dxy)
    columns += [*torch.hypot(dx, dy), *(mean_curvature + anisotropy), *(mean_curvature - anisotropy)]

    # Change along the stroke shows how evenly the pen lays its ink.
    gx, gy = padded[0, 1:-1, 2:] - padded[0, 1:-1, :-2], padded[0, 2:, 1:-1] - padded[0, :-2, 1:-1]
    xx, yy, xy = blur(torch.stack([gx * gx, gy * gy, gx * gy]), 1.5).flatten(1)[:, chosen]
    across = torch.atan2(2 * xy, xx - yy) / 2
    cos, sin = across.cos(), across.sin()
    columns += [
        (dy[0] * cos - dx[0] * sin).abs(),
        (dxx[0] * sin**2 + dyy[0] * cos**2 - 2 * dxy[0] * sin * cos).abs(),
        torch.hypot(xx - yy, 2 * xy) / (xx + yy + 4e-4),
        _paper_roughness(strokes).expand(SAMPLES),
    ]
    return torch.stack(columns, 1), len(places)


def _paper_roughness(strokes: Strokes) -> Tensor:
    """On patterned paper the colour under a stroke is uncertain, and so is the ink's."""
    bare = ~dilate(strokes.mask, 2) & strokes.clear
    return (strokes.absorption.abs().amax(0).clamp(max=0.2) * bare).sum() / bare.sum().clamp(min=1)

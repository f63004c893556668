"""Which of a cube's bands can be trusted. A noisy, saturated or missing band costs that band, not the ink."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inkml.io.page import Page
from inkml.ops.pointsets import block_elements
from inkml.records import InputError
from inkml.settings import Cube

LARGEST_VALUE = 1e30  # beyond it lie only the numbers that mean "no data"
SAMPLE_ROWS, SAMPLE_COLUMNS, NOISE_SAMPLE = 32, 512, 4096
FEW_FAULTS, FAULTY_AREA = 12, 0.02  # pixels; of the page
LOST = 0.75  # of a pixel's bands: glare or a hole, which is no fault of any band
NOISE, UNUSUAL = 0.04, 4  # of a band's level; times what the better bands have
WHITE, FAR = 0.65, 8  # noise changes nearly as much to the next pixel as to one that many samples away


@dataclass(frozen=True)
class Bands:
    asked: np.ndarray  # the numbers that the settings choose
    usable: np.ndarray
    level: np.ndarray  # of each usable band
    floor: float  # values below it stand for no data, as -9999 does
    ceiling: float  # stored values that reach it are saturated


def chosen_bands(page: Page, settings: Cube) -> np.ndarray:
    count = page.pixels.shape[2]
    bands = np.arange(count) if settings.bands is None else np.unique(settings.bands)
    if bands[-1] >= count:
        raise InputError(f"cube.bands names band {bands[-1]}, but the bands are 0 to {count - 1}")
    if settings.wavelengths is not None:
        if page.wavelengths is None:
            raise InputError("the file records no wavelengths; choose bands by number with cube.bands")
        low, high = sorted(settings.wavelengths)
        bands = bands[(page.wavelengths[bands] >= low) & (page.wavelengths[bands] <= high)]
        if not len(bands):
            span = f"{page.wavelengths.min():g} to {page.wavelengths.max():g}"
            raise InputError(f"no band lies between {low:g} and {high:g} nm; the cube spans {span} nm")
    return bands


def faulty_bands(faults: Tensor, allowed: float = FEW_FAULTS) -> Tensor:
    """``[bands]``: those with far more of the ``[N, bands]`` faults than the better bands have. Some always stay."""
    counts = torch.stack([(part & (part.sum(1, True) <= LOST * part.shape[1])).sum(0) for part in _parts(faults)]).sum(
        0
    )
    return counts > allowed + UNUSUAL * _lower_quartile(counts)


def _parts(values: Tensor) -> tuple[Tensor, ...]:
    """A page's spectra may be a good part of the cube, and counting widens each value to eight bytes."""
    return values.split(max(1, block_elements(values.device) // values.shape[1]))


def _lower_quartile(values: Tensor) -> Tensor:
    return values.sort().values[len(values) // 4]


def missing_values(values: Tensor) -> Tensor:
    """Which of ``[N, bands]`` values were not recorded: NaN, and zeros that no dark values lead down to."""
    parts = _parts(values)
    total, count = torch.stack([torch.stack([part.abs().nansum(0), (part.abs() > 0).sum(0)]) for part in parts]).sum(0)
    dark = total / count.clamp(min=1) / 4
    # Each zero counts for the band's zeros being gaps, and each dark value twice against.
    votes = torch.stack([3 * (part == 0).sum(0) - 2 * (part.abs() <= dark).sum(0) for part in parts]).sum(0)
    return values.isnan() | ((values == 0) & (votes > 0))


def survey_bands(page: Page, settings: Cube) -> Bands:
    """Finds the faults that cover an area, from a sample. Those in the ink alone show when its spectra are read."""
    asked = chosen_bands(page, settings)
    stored, sample = _sample(page, asked)
    present = sample[0].abs() > 0
    live = present.any(0)  # cameras blank out their bad bands
    blank = 2 * present.sum(1) < live.sum()
    paper_is_zero = bool(blank.float().mean() > 0.4)
    stored, sample = stored[~blank], sample[:, ~blank]
    if not live.any() or not len(stored):
        return Bands(asked, asked, np.ones(len(asked)), -LARGEST_VALUE, settings.saturation or _type_ceiling(page))

    ceiling = settings.saturation or min(_type_ceiling(page), _plateau(stored))
    floor = _floor(sample[0][:, live])
    missing = missing_values(sample.masked_fill_(sample < floor, torch.nan)[0])
    usable = live.clone()
    usable[live] = ~faulty_bands((missing | (stored >= ceiling))[:, live], FEW_FAULTS + FAULTY_AREA * len(stored))
    if paper_is_zero:
        usable &= present[blank].float().mean(0) < 10 * FAULTY_AREA
    level = sample[0].abs().masked_fill_(missing, 0).double().sum(0) / (~missing).sum(0).clamp(min=1)
    # A raw band is divided by its own paper later, so its noise counts against its own level.
    scale = level[usable].median() if paper_is_zero and usable.any() else level[usable].clamp(min=1e-30)
    usable[usable.clone()] = ~_noisy_bands(sample[..., usable], scale)
    usable = usable if usable.any() else live
    return Bands(asked, asked[usable.numpy()], level[usable].clamp(min=1e-30).numpy(), floor, ceiling)


def _sample(page: Page, bands: np.ndarray) -> tuple[Tensor, Tensor]:
    """Stored values ``[N, bands]``, and values ``[3, N, bands]`` of those pixels and the next right and below."""
    height, width, _ = page.pixels.shape
    columns = np.arange(0, width, 1 + width // SAMPLE_COLUMNS)
    stored, values = [], []
    for row in range(0, height, 1 + height // SAMPLE_ROWS):
        stored.append(page.pixels[row][columns][:, bands].astype(np.float32))
        pair = page.values(slice(row, row + 2), bands)
        values.append(np.stack([pair[0, columns], pair[0, np.minimum(columns + 1, width - 1)], pair[-1, columns]]))
    both = torch.from_numpy(np.concatenate(stored)), torch.from_numpy(np.concatenate(values, 1))
    for each in both:
        each.masked_fill_(each.abs() >= LARGEST_VALUE, torch.nan)
    return both


def _type_ceiling(page: Page) -> float:
    return np.iinfo(page.pixels.dtype).max if page.pixels.dtype.kind in "iu" else np.inf


def _floor(values: Tensor) -> float:
    """Noise takes a measurement of light only a little below zero. Some processed cubes hold other things."""
    floor = -float(values[:: 1 + len(values) // 256].abs().nanmedian()) / 2
    return floor if _lower_quartile((values < floor).float().mean(0)) < FAULTY_AREA / 2 else -LARGEST_VALUE


def _plateau(stored: Tensor) -> float:
    """The largest value, if values pile up there: a 12-bit sensor's 4095, or reflectances clipped at 1."""
    stored = stored.nan_to_num()
    top = float(stored.max())
    piled, below = (stored == top).sum(0), ((stored > 0.99 * top) & (stored < top)).sum(0)
    return top if top > 0 and (piled > FEW_FAULTS + 2 * below).any() else np.inf


def _noisy_bands(sample: Tensor, scale: Tensor) -> Tensor:
    """Noise is what neither the other bands nor the next pixel can predict. An ink seen in one band alone is not."""
    count = sample.shape[2]
    sample = sample[:, :: 1 + sample.shape[1] // (4 * NOISE_SAMPLE)]
    whole = (sample.sum(2).isfinite() & (2 * sample.count_nonzero(2) > count)).all(0).nonzero()[:, 0]
    if count < 3 or len(whole) < 2 * count + 30:
        return torch.zeros(count, dtype=torch.bool)
    sample = sample[:, whole[:: 1 + len(whole) // max(NOISE_SAMPLE, 6 * count)]].double().div_(scale)
    sample -= sample[0].mean(0)
    covariance = sample[0].T @ sample[0] / (sample.shape[1] - count)
    precision = torch.linalg.inv(covariance + (1e-8 + 1e-12 * covariance.trace()) * torch.eye(count))
    suspects = precision.diag().rsqrt() > NOISE
    own, *beside = sample @ (precision / precision.diag())[:, suspects]
    # A line-scan camera's stripes are noise in one direction only.
    near = torch.stack([(own - each).square().mean(0) for each in beside]).amax(0)
    far = (own - own.roll(FAR, 0)).square().mean(0)
    noise = (near / 2).sqrt().where(near > WHITE * far, 0)
    return suspects.masked_scatter(
        suspects, noise > (UNUSUAL * _lower_quartile(precision.diag().rsqrt())).clamp(min=NOISE)
    )

"""Simulated inks, and what a spectral camera or a scanner makes of them."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

WAVELENGTHS = np.linspace(400, 720, 33)
SENSOR_PEAKS, SENSOR_WIDTH = (610, 540, 455), 30
SCAN_DENSITY = 3.2  # a scanner resolves the stroke's core, which the spectral camera blurs away
MOTTLE = 0.009  # no paper has one colour all over; on such a sheet, black ink would make a tinted grey scan


def _mottle(height: int, width: int) -> np.ndarray:
    coarse = np.random.default_rng(0).standard_normal((height // 32 + 2, width // 32 + 2, 3), np.float32)
    return cv2.resize(coarse, None, fx=32, fy=32, interpolation=cv2.INTER_CUBIC)[:height, :width]


def _band(wavelengths: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((wavelengths - centre) / width) ** 2)


@dataclass(frozen=True)
class Ink:
    name: str
    dyes: tuple[tuple[float, float, float], ...]  # centre and width in nm, and strength
    nib: float  # relative stroke width
    grain: float  # how unevenly it covers the paper's fibres

    def absorbance(self, wavelengths: np.ndarray) -> np.ndarray:
        return np.sum([strength * _band(wavelengths, centre, width) for centre, width, strength in self.dyes], 0)


def ink_set(seed: int = 0) -> list[Ink]:
    """Five blue and five black inks. Within a colour they share the main dye and differ in the minor ones."""
    rng = np.random.default_rng([11, seed])
    bases = {"blue": [(590, 62, 0.75), (560, 400, 0.22)], "black": [(580, 60, 0.2), (440, 50, 0.15), (540, 260, 0.75)]}
    inks = []
    for colour, base in bases.items():
        for number, spread in enumerate(rng.permutation([0.15, 0.3, 0.6, 1.0, 1.4]), 1):
            dyes = [(centre + 7 * spread * rng.normal(), width, strength) for centre, width, strength in base]
            dyes += [(centre, 35, 0.06 * spread * rng.normal()) for centre in (430, 500, 640)]
            dyes += [(705, 45, 0.3 * spread * rng.uniform(-0.4, 1))]
            inks.append(Ink(f"{colour}{number}", tuple(dyes), rng.uniform(0.85, 1.15), rng.uniform(0.04, 0.2)))
    return inks


class Sheet:
    """Paper with ink on it. ``labels`` is 0 for paper, and ``n + 1`` where ``inks[n]`` covers most of a pixel."""

    def __init__(self, height: int, width: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.inks: list[Ink] = []
        self.cover, self.thickness = np.zeros((2, height, width), np.float32)
        self.owner = np.zeros((height, width), np.int64)

    @property
    def labels(self) -> np.ndarray:
        return (self.owner + 1) * (self.cover > 0.5)

    def put(self, cover: np.ndarray, thickness: np.ndarray, x: int, y: int, ink: Ink) -> None:
        if ink not in self.inks:
            self.inks.append(ink)
        place = np.s_[y : y + cover.shape[0], x : x + cover.shape[1]]
        cover, thickness = (each[: self.cover.shape[0] - y, : self.cover.shape[1] - x] for each in (cover, thickness))
        on_top = cover > self.cover[place]
        thickness = thickness * np.exp(ink.grain * self.rng.normal(size=cover.shape))
        self.cover[place][on_top], self.thickness[place][on_top] = cover[on_top], thickness[on_top]
        self.owner[place][on_top] = self.inks.index(ink)

    def _field(self) -> np.ndarray:
        """A smooth ``[H, W, 1]`` pattern between -1 and 1."""
        y, x = np.ogrid[: self.cover.shape[0], : self.cover.shape[1]]
        along, down = self.rng.uniform(1.5, 3.5) / self.cover.shape[1], self.rng.uniform(-1, 1) / max(self.cover.shape)
        return np.sin(along * x + down * y + self.rng.uniform(0, 2 * np.pi))[..., None].astype(np.float32)

    def _transmission(self, wavelengths: np.ndarray, density: float, drift: float) -> np.ndarray:
        """``[pixels with ink, bands]``. The ink's own colour drifts a little along the line."""
        inked = self.cover > 0
        absorbance = np.array([ink.absorbance(wavelengths) for ink in self.inks]).reshape(-1, len(wavelengths))
        shape = _band(wavelengths, 700, 45) - 0.5 * _band(wavelengths, 430, 50)
        depth = (absorbance[self.owner[inked]] + drift * self._field()[inked] * shape) * self.thickness[inked, None]
        cover = self.cover[inked, None]
        return 1 - cover + cover * (0.015 + 0.985 * np.exp(-density * depth.clip(0)))

    def _light(self) -> np.ndarray:
        fibres = gaussian_filter(self.rng.standard_normal(self.cover.shape, np.float32), 0.8)[..., None]
        return (0.9 + 0.1 * self._field()) * (1 + 0.03 * fibres)

    def cube(self, wavelengths: np.ndarray = WAVELENGTHS, noise: float = 1.0) -> np.ndarray:
        """``[H, W, bands]`` float32 reflectance. ``noise=1`` is that of the real cube."""
        cube = np.ones((*self.cover.shape, len(wavelengths)), np.float32)
        cube[self.cover > 0] = self._transmission(wavelengths, 1.0, 0.03)
        along = (wavelengths - 560) / 160
        cube = gaussian_filter(cube, (0.55, 0.55, 0))
        # A lens focuses each colour a little differently, so the edges of strokes get coloured fringes.
        cube += 0.2 * along * np.gradient(cube, axis=0) + 0.08 * along**2 * np.gradient(cube, axis=1)
        cube *= self._light() * (0.85 + 0.06 * _band(wavelengths, 440, 25)) * (1 + 0.015 * along * self._field())
        deviation = 0.0036 * noise * (1 + 1.2 * _band(wavelengths, 400, 25) + 0.5 * _band(wavelengths, 720, 30))
        return (cube + deviation * self.rng.standard_normal(cube.shape, np.float32)).clip(0.001).astype(np.float32)

    def scan(self, paper: tuple[float, float, float] | np.ndarray = (0.93, 0.9, 0.8)) -> np.ndarray:
        """``[H, W, 3]`` uint8. ``paper`` is its linear reflectance, or an array of it that holds print."""
        sensors = np.stack([_band(WAVELENGTHS, peak, SENSOR_WIDTH) for peak in SENSOR_PEAKS], 1)
        linear = np.ones((*self.cover.shape, 3), np.float32)
        linear[self.cover > 0] = self._transmission(WAVELENGTHS, SCAN_DENSITY, 0.005) @ (sensors / sensors.sum(0))
        linear *= 1 + MOTTLE * _mottle(*self.cover.shape)
        encoded = gaussian_filter((linear * np.asarray(paper, np.float32) * self._light()) ** (1 / 1.6), (0.6, 0.6, 0))
        return np.rint(255 * encoded + 1.5 * self.rng.standard_normal(linear.shape)).clip(0, 255).astype(np.uint8)

"""Other captures of the same writing, for augmentation and for measuring robustness."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

Change = Callable[[np.ndarray], np.ndarray]


def as_bytes(rgb: np.ndarray) -> np.ndarray:
    return np.rint(rgb).clip(0, 255).astype(np.uint8)


def jpeg(rgb: np.ndarray, quality: int) -> np.ndarray:
    encoded = cv2.imencode(".jpg", as_bytes(rgb)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1]


def rescale(rgb: np.ndarray, factor: float) -> np.ndarray:
    size = [max(1, round(side * factor)) for side in rgb.shape[1::-1]]
    return cv2.resize(np.ascontiguousarray(rgb), size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def gain(rgb: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    return as_bytes(rgb * np.array(factors, np.float32))


def grey(rgb: np.ndarray) -> np.ndarray:
    return np.repeat(cv2.cvtColor(as_bytes(rgb), cv2.COLOR_RGB2GRAY)[..., None], 3, 2)


def bitonal(rgb: np.ndarray) -> np.ndarray:
    return (grey(rgb) > 128) * np.uint8(255)


#: Resolutions assume a 300 dpi original.
DEGRADATIONS: dict[str, Change] = {
    "jpeg85": partial(jpeg, quality=85),
    "darker": partial(gain, factors=(0.9, 0.9, 0.9)),
    "brighter": partial(gain, factors=(1.05, 1.05, 1.05)),
    "warmer": partial(gain, factors=(1.04, 1.0, 0.94)),
    "cooler": partial(gain, factors=(0.94, 1.0, 1.04)),
    "dpi200": partial(rescale, factor=2 / 3),
    "dpi600": partial(rescale, factor=2.0),
    "turned": np.rot90,
    **{f"jpeg{quality}": partial(jpeg, quality=quality) for quality in (75, 50, 30, 15)},
    "dpi150": partial(rescale, factor=1 / 2),
    "dpi100": partial(rescale, factor=1 / 3),
    "grey": grey,
    "bitonal": bitonal,
}


def patterned(rgb: np.ndarray, tint: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As if written on tinted security paper, with a pale pattern whose share differs from word to word."""
    noise = cv2.GaussianBlur(rng.standard_normal(rgb.shape[:2], np.float32), (0, 0), 4)
    pale = cv2.GaussianBlur((np.abs(noise) < rng.uniform(0, 0.5) * noise.std()).astype(np.float32), (0, 0), 1.0)
    return as_bytes(rgb * (1 - tint * (1 - 0.6 * pale[..., None])))


def fringed(rgb: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Red and blue out of register by ``shift`` pixels in opposite ways, as from a lens or a scanner's three rows."""
    red, green, blue = cv2.split(rgb)
    red, blue = (
        cv2.warpAffine(
            plane, np.column_stack([np.eye(2), sign * shift]), rgb.shape[1::-1], borderMode=cv2.BORDER_REPLICATE
        )
        for plane, sign in ((red, 1), (blue, -1))
    )
    return cv2.merge([red, green, blue])


def pressed(rgb: np.ndarray, factor: float) -> np.ndarray:
    """A word's crop with ``factor`` times as much ink."""
    paper = np.percentile(rgb[::3, ::3], 75, (0, 1)).astype(np.float32).clip(1)
    return np.minimum(rgb, paper) * (np.minimum(rgb, paper) / paper).clip(0.02) ** np.float32(factor - 1) + (
        rgb - paper
    ).clip(0)


def random_capture(rng: np.random.Generator) -> Change:
    """Another scanner or camera, and now and then other ink or paper. It is called once for each word of a page,
    and pressure, focus and light vary a little from call to call.
    """
    factor = 1.0 if rng.random() < 0.3 else float(np.exp(rng.uniform(-0.45, 0.35)))
    factors = np.exp(rng.normal(0, 0.03, 3)) * rng.uniform(0.88, 1.04 if rng.random() < 0.75 else 1.25)
    quality = int(rng.integers(75, 98)) if rng.random() < 0.5 else None
    channels = rng.permutation(3) if rng.random() < 0.15 else np.arange(3)
    tint = rng.dirichlet((1.5, 1, 1)) * rng.uniform(0.2, 0.6) if rng.random() < 0.2 else None
    shift, density = rng.normal(0, 0.2, 2) * (rng.random() < 0.5), np.exp(rng.normal(-0.08, 0.22))
    saturation, drift = np.exp(rng.normal(0, 0.2)), rng.random() < 0.35

    def capture(rgb: np.ndarray) -> np.ndarray:
        rgb = pressed(rgb.astype(np.float32), density * np.exp(rng.normal(0, 0.04)))
        grey_level = rgb.mean(2, keepdims=True)
        rgb = fringed(grey_level + np.float32(saturation) * (rgb - grey_level), shift)
        if drift:
            rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.3, 0.7)) * np.float32(rng.uniform(0.8, 1)) + rng.uniform(
                0, 6
            )
        rgb = rgb if tint is None else patterned(rgb, tint, rng)
        rgb = gain(rescale(rgb[..., channels], factor), factors.tolist())
        return jpeg(rgb, quality) if quality else rgb

    return capture

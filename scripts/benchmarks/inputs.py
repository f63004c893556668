"""What the cases run on. Seeds and sizes here played no part in tuning."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.contest import Bench
from inkml.data.simulated import CUBE_SCALE, PANGRAM, SCAN_SCALE, Phrase, Scale, random_text, write_page
from inkml.data.synthetic.optics import ink_set
from inkml.data.synthetic.samples import simulated_form

SEED = 2027


def real_cube(bench: Bench) -> np.ndarray:
    from scipy.io import loadmat

    assert bench.data is not None
    return loadmat(bench.data / "uwa/Blue_1_1-2.mat")["HSI"]


def simulated_cube(bands: int = 33, nib: float = 1.0, times: int = 1) -> np.ndarray:
    """One line in two inks, ``times`` as long as the real cube, with its paper set to zero as there."""
    inks, text = ink_set(SEED), " ".join([PANGRAM[:19]] * times)
    scale, line = Scale(CUBE_SCALE.unit, nib * CUBE_SCALE.nib), [Phrase(text, inks[0]), Phrase(text + " dog", inks[2])]
    sheet = write_page([line], scale, np.random.default_rng(SEED), 627 * times)[0]
    return sheet.cube(np.linspace(400, 720, bands)) * (sheet.labels > 0)[..., None]


def ink_spectra(cube: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit-length spectra in column order, centred so that float32 peers stay accurate; and their columns."""
    columns, rows = np.nonzero(cube.any(2).T)
    points = cube[rows, columns].astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points - points.mean(0), columns


def simulated_scan(lines: int, words: int, times: float = 1.0, nib: float = 1.0) -> np.ndarray:
    """A page in one ink whose last line starts with two words in another, at ``times`` 300 dpi."""
    rng, inks = np.random.default_rng(SEED), ink_set(0)
    text = [[Phrase(random_text(words, rng), inks[1], 2)] for _ in range(lines)]
    text[-1].insert(0, Phrase("sixty seven", inks[3], 5))
    return write_page(text, Scale(times * SCAN_SCALE.unit, times * nib * SCAN_SCALE.nib), rng)[0].scan()


def dense_a4() -> np.ndarray:
    """About 300 words at 600 dpi."""
    page = simulated_scan(29, 13)[:3508, :2480]
    return np.asarray(Image.fromarray(page).resize((2 * page.shape[1], 2 * page.shape[0]), Image.Resampling.BICUBIC))


def cheques(bench: Bench, count: int) -> list[Path]:
    """Real ones if there are any, else simulated forms of the same size and JPEG quality."""
    if bench.data is not None:
        paths = sorted((bench.data / "idrbt/images").glob("*.jpg"))
        return [paths[at] for at in np.linspace(0, len(paths) - 1, count).astype(int)]
    paths = [bench.scratch / f"cheque{number}.jpg" for number in range(count)]
    if not paths[-1].exists():
        inks = ink_set(0)
        lines = [[Phrase("sixty", inks[3], 5), Phrase(text, inks[1], 2)] for text in (PANGRAM, "ten only", "6900")]
        form = simulated_form(lines, ["Pay", "Rupees", "Amount"], SEED)[0][:1100, :2365]
        whole = np.pad(form, ((0, 1100 - form.shape[0]), (0, 2365 - form.shape[1]), (0, 0)), "edge")
        for path in paths:
            Image.fromarray(whole).save(path, quality=100)
    return paths

"""Fit the small network that tells a spoilt capture from a fit one, for inkml/scans/capture.py.

    python scripts/fit_capture.py OUT.safetensors PAGES...

Each of PAGES is a folder or glob of sound scans or photos. Their handwriting is captured again by simulated scanners
and phones, and then saved well or badly. No labels are needed.
"""

import io
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from tqdm import trange

import inkml
from inkml.data.synthetic.degrade import as_bytes, jpeg, rescale
from inkml.records import Box
from inkml.scans.artefacts import MOST_TILES, TO_YCBCR, sample_tiles, signs_of_loss
from inkml.scans.capture import FAULTS, FORMAT

CELL = 96
CAPTURES, SAVES = 1800, 6
PENCIL = 0.2  # of the sheets in other ink
ROUGH_LUMA = 0.15  # of the sound JPEGs
HIDDEN, STEPS = 96, 6000
Rng = np.random.Generator


def cells_of(pages: str) -> list[np.ndarray]:
    """For each page, ``[N, CELL, CELL, 3]`` squares along its words, with a JPEG's blocks in their places."""
    found = []
    for page in inkml.scan_many(pages):
        boxes = [region.box for region in page.regions if region.ink is not None]
        if boxes and page.picture is not None:
            padded = np.pad(page.picture, ((CELL, CELL), (CELL, CELL), (0, 0)), "reflect")
            centres = [((y0 + y1) // 2, x) for x0, y0, x1, y1 in boxes for x in range(x0 + min(32, x1 - x0), x1, 48)]
            starts = (np.array(centres[:: 1 + len(centres) // 48]).reshape(-1, 2) + CELL // 2 + 8) // 16 * 16
            found += [np.stack([padded[y : y + CELL, x : x + CELL] for y, x in starts])] if len(starts) > 3 else []
    return found


def blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(planes, (0, 0), sigma)


def captured(cells: np.ndarray, rng: Rng) -> np.ndarray:
    """A sheet of four by four cells, in other ink on other paper, through another scanner or phone."""
    sheet = cells[rng.choice(len(cells), 16, replace=len(cells) < 16)].reshape(4, 4, CELL, CELL, 3)
    sheet = sheet.swapaxes(1, 2).reshape(4 * CELL, 4 * CELL, 3)
    if rng.random() < 0.15:
        return sheet
    if rng.random() < 0.2:  # a broader pen, on all the sheet or on part of it
        rows, side = CELL * rng.integers(1, 5), rng.choice([2, 3, 5, 9])
        sheet[:rows] = cv2.erode(sheet[:rows], cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
    sheet = sheet.astype(np.float32)
    if rng.random() < 0.65:
        light = (sheet / np.quantile(sheet[::5, ::5], rng.uniform(0.2, 0.5), (0, 1)).astype(np.float32)).clip(0, 1)
        light = light[..., rng.permutation(3)] if rng.random() < 0.3 else light
        grey = light @ TO_YCBCR[0][:, None]
        light = (grey + (light - grey) * rng.uniform(0.2, 1.3)).clip(0, 1) ** rng.uniform(0.35, 1.4)
        if rng.random() < PENCIL:
            light = grey ** rng.uniform(0.3, 1) * np.ones(3, np.float32)
        elif rng.random() < 0.35:  # a bright ink, or several
            absorbed = rng.uniform(0, 1, (*rng.choice([1, 2, 4], 2), 3)).astype(np.float32)
            absorbed = cv2.resize(absorbed / absorbed.max(2, keepdims=True), light.shape[:2], interpolation=0)
            light = 1 - (1 - grey) * absorbed * rng.uniform(0.6, 1)
        paper = rng.choice([rng.uniform(110, 250), rng.uniform(220, 290)])
        paper = paper * np.exp(rng.normal(0, rng.choice([0.02, 0.05, 0.12]), 3))
        sheet = light * paper.astype(np.float32)
    factor = np.exp(rng.uniform(-0.45, 0.8 if rng.random() < 0.4 else 0)) if rng.random() < 0.5 else 1
    sheet = rescale(sheet, factor)
    softer = rng.random() < 0.4
    sheet = blurred(sheet, rng.uniform(0.4, 1.25) * max(factor, 0.8)) if softer else sheet
    if softer or factor > 1 or rng.random() < 0.4:
        noise = rng.standard_normal(sheet.shape, np.float32) * rng.uniform(0.2, 1)
        noise += rng.standard_normal((*sheet.shape[:2], 1), np.float32)
        sheet = sheet + blurred(noise, rng.uniform(0.3, 1.2)) * math.exp(rng.uniform(0, 1.8))
    if rng.random() < 0.3:  # a phone smooths the paper and the colour, and sharpens the rest
        ycc = cv2.bilateralFilter(sheet, 5, rng.uniform(2, 25), 2) @ TO_YCBCR.T
        ycc[..., 1:] = blurred(ycc[..., 1:], rng.uniform(0.7, 3.5))
        ycc[..., 0] += rng.uniform(0, 1) * (ycc[..., 0] - blurred(ycc[..., 0], rng.uniform(1, 2.5)))
        sheet = ycc @ np.linalg.inv(TO_YCBCR).T
    return as_bytes(sheet)


def coded(sheet: np.ndarray, form: str, **options: object) -> np.ndarray:
    Image.fromarray(sheet).save(stream := io.BytesIO(), form, **options)
    return np.asarray(Image.open(stream).convert("RGB"))


def tables_at(quality: int) -> np.ndarray:
    """``[2, 64]``: libjpeg's quantisation steps for luma and chroma."""
    Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), "JPEG", quality=int(quality))
    return np.array(list(Image.open(stream).quantization.values()))


def compressed(sheet: np.ndarray, heavily: bool, rng: Rng) -> np.ndarray:
    """The qualities between light and heavy are never drawn: either answer is right for them."""
    form = rng.choice(
        ["JPEG", "WEBP", "JPEG2000", "AVIF"], p=[0.4, 0.3, 0.2, 0.1] if heavily else [0.7, 0.18, 0.07, 0.05]
    )
    if form == "JPEG":
        quality = rng.integers(5, 33) if heavily else rng.choice([rng.integers(46, 76), rng.integers(70, 101)])
        tables = tables_at(quality)
        if rng.random() < 0.3:  # phones and apps have tables of their own
            tables = tables * np.exp(rng.normal(0, 0.25, tables.shape)) * [[1], [rng.uniform(0.6, 1.1)]]
        if not heavily and rng.random() < ROUGH_LUMA:  # some save on luma and keep the colour
            tables = np.stack([tables_at(rng.integers(28, 50))[0].clip(max=rng.integers(30, 99)), tables_at(66)[1]])
            tables = tables * np.exp(rng.normal(-0.1, 0.3, tables.shape))
        tables = tables.round().clip(1, 255).astype(int).tolist()
        return coded(sheet, form, qtables=tables, subsampling=int(rng.choice([0, 1, 2, 2, 2])))
    if form == "WEBP":
        quality = rng.integers(0, 33) if heavily else rng.integers(68, 96)
        return coded(sheet, form, quality=int(quality), method=int(rng.choice([0, 2, 4])))
    if form == "AVIF":
        return coded(sheet, form, quality=int(rng.integers(5, 31) if heavily else rng.integers(65, 95)), speed=10)
    ratio = np.exp(rng.uniform(np.log(35), np.log(150))) if heavily else rng.uniform(4, 12)
    return coded(sheet, form, quality_layers=[ratio], irreversible=rng.random() < 0.5, mct=int(rng.random() < 0.6))


def enlarged(sheet: np.ndarray, factor: float, rng: Rng, smoothly: bool = False) -> np.ndarray:
    coarse = rescale(sheet, 1 / factor)
    coarse = jpeg(coarse, int(rng.integers(75, 98))) if rng.random() < 0.3 else coarse
    if rng.random() < 0.5:
        return cv2.resize(coarse, sheet.shape[1::-1], interpolation=int(rng.choice([0, 1, 2, 2, 4][smoothly:])))
    return np.asarray(Image.fromarray(coarse).resize(sheet.shape[1::-1], int(rng.choice([1, 2, 3]))))


def layered(sheet: np.ndarray, rng: Rng) -> np.ndarray:
    """A copier's compact PDF: a sharp mask, with flat or coarse colours inside it and coarse ones outside."""
    grey = sheet.mean(2, np.float32)
    paper = cv2.blur(cv2.dilate(grey, np.ones((15, 15))), (15, 15))
    ink = (grey < paper - rng.uniform(0.3, 0.55) * np.quantile(paper - grey, 0.99))[..., None].astype(np.float32)

    def layer(weights: np.ndarray, factor: float) -> np.ndarray:
        total = rescale(np.dstack([sheet * weights, weights]), 1 / factor)
        total += 1e-3 * total.mean((0, 1)) + 1e-9
        coarse = jpeg(total[..., :3] / total[..., 3:], int(rng.integers(50, 90)))
        return cv2.resize(coarse, grey.shape[::-1], interpolation=int(rng.integers(2)))

    front, back = layer(ink, rng.choice([3, 4, 4, 6, 8, 32, 200, 200])), layer(1 - ink, rng.choice([1, 2, 3]))
    ink = blurred(ink, 0.45)[..., None] if rng.random() < 0.25 else ink
    return as_bytes(front * ink + back * (1 - ink))


def colour_noise(sheet: np.ndarray, saved: np.ndarray) -> float:
    """What `inkml.scans.capture.check_capture` returns, measured against the sheet before it was saved."""
    side, chromaticities = len(sheet) // 4, []
    for each in (sheet, saved):
        cells = each[: 4 * side, : 4 * side].reshape(4, side, 4, side, 3).swapaxes(1, 2).reshape(16, -1, 3)
        if each is sheet:
            grey = cells @ TO_YCBCR[0]
            dark, light = np.quantile(grey[:, ::3], (0.015, 0.7), 1, keepdims=True)
            zones = np.stack([grey < 0.4 * dark + 0.6 * light, grey > 0.1 * dark + 0.9 * light], 1).astype(np.float32)
        ink, paper = (zones @ cells / zones.sum(2, keepdims=True).clip(1)).swapaxes(0, 1)
        absorption = (1 - ink / paper.clip(1)).clip(1e-3)
        chromaticities.append(absorption / absorption.sum(1, keepdims=True))
    change = np.subtract(*chromaticities)
    change = (change - np.median(change, 0)) / np.sqrt(1 + 600 / zones[:, 0].sum(1, keepdims=True).clip(1))
    return float(1.5 * np.median(np.abs(change)))


def examples(sheet: np.ndarray, rng: Rng) -> list[np.ndarray]:
    """Rows of signs, then the fault (0 for none) and the colour noise."""
    side, rows = len(sheet) // 4, []
    boxes = [Box(x * side, y * side, (x + 1) * side, (y + 1) * side) for y in range(4) for x in range(4)]
    if (tiles := sample_tiles(sheet, boxes)) is None:
        return []
    width = tiles.width * tiles.factor
    for fault in rng.choice(1 + len(FAULTS), SAVES, p=[0.48, 0.3, 0.14, 0.08]):
        saved = sheet
        if fault == 0 and rng.random() < 0.15 and width > 2.4:
            saved = enlarged(sheet, rng.uniform(1.05, min(width / 2.1, 2.5)), rng, smoothly=True)
        elif fault == 1:
            saved = compressed(sheet, True, rng)
        elif fault == 2:
            coarse = max(width * rng.uniform(0.7, 1.3), 2.6)
            saved = enlarged(sheet, round(coarse) if rng.random() < 0.5 else coarse, rng)
        elif fault == 3:
            saved = layered(sheet, rng)
        if rng.random() < (0.75, 0.2, 0.5, 0.3)[fault]:
            saved = compressed(saved, False, rng)
        noise = colour_noise(sheet, saved)
        if rng.random() < 0.25:  # saved again, perhaps after cropping
            saved = np.roll(saved, rng.integers(-4, 5, 2) * (rng.random() < 0.6), (0, 1))
            saved = jpeg(saved, int(rng.integers(75, 98))) if rng.random() < 0.7 else saved
        for count in (MOST_TILES, int(rng.integers(1, 10)))[: 1 + (rng.random() < 0.4)]:
            if tiles := sample_tiles(saved, boxes[:count]):
                rows.append(np.append(signs_of_loss(tiles), [fault, noise]))
    return rows


def fit(rows: np.ndarray) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    signs, faults, noise = torch.from_numpy(rows).float().split([rows.shape[1] - 2, 1, 1], 1)
    mean, spread = signs.mean(0), signs.std(0)
    layers = [nn.Linear(len(mean), HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, len(FAULTS) + 2)]
    network = nn.Sequential(layers[0], nn.ReLU(), nn.Dropout(0.1), layers[1], nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for batch in torch.randint(len(signs), (STEPS, 256)):
        outputs = network((signs[batch] - mean) / spread + 0.08 * torch.randn(len(batch), len(mean)))
        loss = functional.cross_entropy(outputs[:, :-1], faults[batch, 0].long())
        optimiser.zero_grad()
        (loss + functional.smooth_l1_loss(outputs[:, -1:], (1000 * noise[batch]).log1p())).backward()
        optimiser.step()
        schedule.step()
    weights = {f"{at}.{name}": value for at, layer in enumerate(layers) for name, value in layer.state_dict().items()}
    return {"mean": mean, "spread": spread, **weights}


def draw(collections: Sequence[list[np.ndarray]], captures: int, rng: Rng) -> np.ndarray:
    rows, shares = [], np.sqrt([len(pages) for pages in collections])
    for _ in trange(captures, mininterval=30):
        pages = collections[rng.choice(len(shares), p=shares / shares.sum())]
        rows += examples(captured(pages[rng.integers(len(pages))], rng), rng)
    return np.array(rows)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    drawn = draw([cells_of(pages) for pages in sys.argv[2:]], CAPTURES, np.random.default_rng(0))
    save_file(fit(drawn), Path(sys.argv[1]), {"format": FORMAT})

"""Fit checkpoints/coverage.safetensors on the IDRBT cheques and on generated forms. It takes about two minutes.

INKML_DATA=... python scripts/fit_coverage.py
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from inkml.data.finder_labels import PRINT, WRITING, FinderPage, finder_pages
from inkml.data.finder_tiles import Generated
from inkml.evaluation.config import RunConfig
from inkml.evaluation.finder import load_pages
from inkml.writing.coverage import describe_marks
from inkml.writing.sheet import darkness_of, marks_of

HIDDEN, STEPS, BATCH, WRITTEN_FORMS = 24, 3000, 1024, 700


def written_on(form: np.ndarray, words: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """``[h, w, 4]`` like a `FinderPage`: rows of one hand's words, wherever the form leaves room."""
    page, size = np.dstack([form, np.full(form.shape[:2], PRINT, np.uint8)]), np.exp(rng.uniform(-1.3, -0.2))
    nib, top = np.ones((rng.choice([1, 1, 2, 3]),) * 2, np.uint8), 0
    while top < len(page):
        left, height = 0, 0
        while left < page.shape[1]:
            word = cv2.dilate(words[rng.integers(len(words))], nib)
            word = cv2.resize(word, None, fx=size, fy=size, interpolation=cv2.INTER_AREA)
            place = page[top : top + len(word), left : left + word.shape[1]]
            if (place[..., 1] > 80).mean() < 0.08:
                word = word[: len(place), : place.shape[1]]
                place[..., :3] = np.maximum(place[..., :3], word)
                place[word.max(2) > 25, 3] = WRITING
            left, height = left + word.shape[1] + int(rng.integers(4, 20)), max(height, len(word))
        top += round(height * rng.uniform(0.8, 1.3)) + 1
    return page


def pages(cheques: list[FinderPage], rng: np.random.Generator) -> Iterator[np.ndarray]:
    for cheque in cheques:
        yield cheque.pixels
        size = np.exp(rng.uniform(-0.4, 0.35))
        yield cv2.resize(cheque.pixels, None, fx=size, fy=size)
    generated = Generated(500)
    for number in range(WRITTEN_FORMS):
        form = generated.forms[number][0] if number < 500 else 0 * generated.forms[0][0]
        words = cheques[rng.integers(len(cheques))].words if rng.random() < 0.7 else generated.words
        yield written_on(form, words, rng)


def examples(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Rows of features, label and weight. A random band of the handwriting stands for what was examined."""
    darkness = darkness_of(torch.from_numpy(pixels[..., :3]).permute(2, 0, 1) / 255)
    marks, labels = marks_of(darkness).numpy(), pixels[..., 3]
    examined = marks & (labels == WRITING)
    if examined.sum() < 200:
        return None
    columns = np.nonzero(examined)[1]
    examined &= (np.arange(marks.shape[1]) < np.median(columns)) == (rng.random() < 0.5)
    if not examined.any() or not (found := describe_marks(marks, (255 * darkness).byte().numpy(), examined)):
        return None
    size = np.bincount(found.owner)
    written, printed = (np.bincount(found.owner, labels.ravel()[found.places] == each) for each in (WRITING, PRINT))
    known = np.maximum(written, printed) > 0.7 * size
    return np.column_stack([found.features, written > printed, (size / found.width).clip(max=150)])[known]


def fit(rows: torch.Tensor) -> dict[str, torch.Tensor]:
    features, labels, weights = rows[:, :-2], rows[:, -2], rows[:, -1]
    mean, spread = features.mean(0), features.std(0)
    hidden, output = nn.Linear(features.shape[1], HIDDEN), nn.Linear(HIDDEN, 1)
    optimiser = torch.optim.AdamW([*hidden.parameters(), *output.parameters()], weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, STEPS)
    for batch in torch.multinomial(weights, STEPS * BATCH, replacement=True).view(STEPS, BATCH):
        logits = output(hidden((features[batch] - mean) / spread).relu())[:, 0]
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
        optimiser.step()
        schedule.step()
    weight = hidden.weight / spread
    layers = {"hidden.weight": weight, "hidden.bias": hidden.bias - weight @ mean}
    return {name: each.detach() for name, each in (layers | output.state_dict(prefix="output.")).items()}


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    rows = [examples(page, rng) for page in pages(finder_pages(load_pages(RunConfig())), rng)]
    layers = fit(torch.from_numpy(np.concatenate([each for each in rows if each is not None])).float())
    save_file(layers, Path(__file__).parents[1] / "checkpoints/coverage.safetensors", {"format": "1"})


if __name__ == "__main__":
    main()

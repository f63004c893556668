"""The run that trains a handwriting finder, and judges it on the pages that it held out."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from inkml.data.cache import digest
from inkml.data.finder_labels import PRINT, WRITING, FinderPage
from inkml.data.finder_sources import documents_in
from inkml.data.labelled_pages import LabelledPage, labelled_pages
from inkml.data.sources import Idrbt, Words
from inkml.evaluation.config import RunConfig
from inkml.io.documents import PathLike, open_document
from inkml.models.writing_finder import finder_path, load_finder
from inkml.ops.devices import resolve_device
from inkml.settings import SettingsError
from inkml.training.writing_finder import finder_data, fit_finder
from inkml.writing.sheet import darkness_of, marks_of


def load_pages(config: RunConfig) -> list[LabelledPage]:
    if not isinstance(config.data, Words | Idrbt):
        raise SettingsError("whole pages need data=words or data=idrbt")
    rows = config.data.rows()
    beside = (folder / "other_handwriting.csv" for folder in rows[0][0].parents[:2])
    other = Path(config.pages.other) if config.pages.other else next((path for path in beside if path.exists()), None)
    return labelled_pages(rows, other)


def training_pages(config: RunConfig) -> list[LabelledPage]:
    """Folders can stand alone: with them, the cheques are used only where they are to hand."""
    has_no_words = config.data == Idrbt() and not os.environ.get("INKML_DATA")
    return [] if has_no_words and (config.finder.handwriting or config.finder.printed) else load_pages(config)


def hashes_of(pages: Sequence[LabelledPage], config: RunConfig) -> dict[str, str]:
    """Of all that a run learns from."""
    recipe = config.finder
    hashes = {
        folder: digest([document.sha256() for document in documents_in(folder)])
        for folder in (*recipe.handwriting, *recipe.printed)
    }
    hashes["pages"] = digest([(open_document(page.path).sha256(), repr((page.words, page.other))) for page in pages])
    return hashes | ({"init": digest(finder_path(recipe.init).read_bytes().hex())} if recipe.init else {})


def quality(weights: PathLike, pages: Sequence[FinderPage], device: torch.device) -> dict[str, float | None]:
    """Shares of the pixels of the marks whose label is known. None where the pages have no such marks."""
    finder, counts = load_finder(weights, device), Counter[tuple[int, bool]]()
    for page in pages:
        pixels = torch.from_numpy(page.pixels).permute(2, 0, 1)
        absorption = pixels[:3] / 255
        found, marks = finder.probabilities(absorption.to(device))[0].cpu() > 0.5, marks_of(darkness_of(absorption))
        for label in (WRITING, PRINT):
            own = found[marks & (pixels[3] == label)]
            counts.update({(label, True): int(own.sum()), (label, False): int((~own).sum())})
    hits, misses, false, rejected = (counts[label, found] for label in (WRITING, PRINT) for found in (True, False))
    shares = {
        "handwriting_found": (hits, hits + misses),
        "print_taken": (false, false + rejected),
        "f1": (2 * hits, 2 * hits + misses + false if hits + misses else 0),
    }
    return {"pages": len(pages)} | {name: round(n / of, 4) if of else None for name, (n, of) in shares.items()}


def train_finder(config: RunConfig, pages: Sequence[LabelledPage], folder: Path) -> dict:
    data, device = finder_data(pages, config), resolve_device(config.device.kind)
    path = fit_finder(data, config, folder)
    data.setup()
    results: dict[str, object] = {"weights": path.name}
    if held := data.held_out:
        results["held_out"] = quality(path, held, device)
        if config.finder.init:
            results["held_out_before"] = quality(config.finder.init, held, device)
        results["held_out_by_paper"] = {
            paper: quality(path, [page for page in held if page.paper == paper], device)
            for paper in sorted({page.paper for page in held})
        }
    return results

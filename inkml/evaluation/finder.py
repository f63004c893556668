"""The run that trains a handwriting finder."""

from pathlib import Path

from inkml.data.labelled_pages import LabelledPage, labelled_pages
from inkml.data.sources import Idrbt, Words
from inkml.data.word_set import WordSet
from inkml.evaluation.config import RunConfig
from inkml.settings import SettingsError
from inkml.training.writing_finder import fit_finder


def load_pages(config: RunConfig) -> list[LabelledPage]:
    if not isinstance(config.data, Words | Idrbt):
        raise SettingsError("whole pages need data=words or data=idrbt")
    rows = config.data.rows()
    beside = (folder / "other_handwriting.csv" for folder in rows[0][0].parents[:2])
    other = Path(config.pages.other) if config.pages.other else next((path for path in beside if path.exists()), None)
    return labelled_pages(rows, other)


def train_finder(config: RunConfig, words: WordSet, folder: Path) -> dict:
    return {"weights": fit_finder(load_pages(config), config, folder).name}

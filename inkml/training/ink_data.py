"""The ink encoder's LightningDataModule."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from inkml.data.descriptions import PairChunks
from inkml.data.sources import Crops, Words, load_pages
from inkml.data.splits import Fold, Split, make_folds
from inkml.data.word_set import WordSet
from inkml.io.documents import PathLike
from inkml.models.ink_encoder import InkEncoder
from inkml.models.pair_model import Descriptions
from inkml.settings import SettingsError, validated
from inkml.training.calibration import of_some_groups, pens_to_leave_out
from inkml.training.config import EncoderRecipe, Sampling, Trainer
from inkml.training.encoder_batches import Batches
from inkml.training.loaders import step_loader, whole_loader
from inkml.training.stack import PairBatch

VALIDATION_GROUPS = 200


class InkDataModule(pl.LightningDataModule):
    """Labelled ``words``, unlabelled ``pages``, or both, for `InkModule`.

    ``words`` is a CSV with ``image,x0,y0,x1,y1,pen``, a folder of ``PEN/word.png``, or a `WordSet`. ``pages`` is a
    folder of scans, or a list of them. A tenth of the documents validate, unless a ``fold`` says which pairs do.
    ``sampling`` takes the keys of `Sampling`.
    """

    def __init__(
        self,
        words: PathLike | WordSet | None = None,
        pages: PathLike | Sequence[PathLike] | None = None,
        *,
        fold: Fold | None = None,
        seed: int = 0,
        steps_per_epoch: int = Trainer().steps_per_epoch,
        num_workers: int | None = None,
        **sampling: Any,
    ) -> None:
        super().__init__()
        if words is None and not pages:
            raise SettingsError("InkDataModule needs words, pages or both")
        folders = [pages] if isinstance(pages, str | os.PathLike) else pages or []
        self._words, self._pages, self._fold = words, list(map(str, folders)), fold
        self.seed, self.sampling = seed, validated(Sampling, sampling)
        self.loading = validated(Trainer, {"steps_per_epoch": steps_per_epoch, "workers": num_workers})

    @cached_property
    def words(self) -> WordSet:
        """The labelled words, followed by those found on the pages."""
        words = self._words
        if not isinstance(words, WordSet | None):
            words = (Crops if Path(words).is_dir() else Words)(path=str(words)).load()
        return words if words and not self._pages else load_pages(self._pages, words)

    @cached_property
    def fold(self) -> Fold:
        return self._fold or make_folds(self.words, Split(validation="documents"))[0]

    def left_out(self, members: int) -> list[set[str]]:
        """The pens that each member does not train on."""
        return pens_to_leave_out(self.words, self.fold.train, members, self.seed)

    def batches(self, members: int) -> Batches:
        return Batches(self.words, self.fold.train, self.left_out(members), self.sampling)

    def prepare_data(self) -> None:
        """Decoding and finding fill the cache, from which the other DDP processes read."""
        _ = self.fold

    def train_dataloader(self) -> DataLoader:
        model = getattr(self.trainer.lightning_module, "model", None) if self.trainer else None
        batches = self.batches(getattr(model, "members", EncoderRecipe().members))
        return step_loader(batches, self.trainer, self.seed, self.loading.steps_per_epoch, self.loading.workers)

    def val_dataloader(self) -> DataLoader:
        rows = of_some_groups(self.words, self.fold.validation, VALIDATION_GROUPS)
        return whole_loader(_Validation(self.words, rows), self.trainer, self.loading.workers)


class _Validation(Sequence):
    """With no pairs it has one empty batch, since Lightning takes an empty loader for a mistake."""

    def __init__(self, words: WordSet, rows: np.ndarray) -> None:
        self.chunks, self.different = PairChunks(words, InkEncoder, rows), words.different

    def __len__(self) -> int:
        return max(1, len(self.chunks))

    def __getitem__(self, number: Any) -> Any:
        if not self.chunks and number == 0:
            words, pairs, rows = Descriptions(torch.zeros(0), torch.zeros(0)), torch.zeros(0, 2).long(), np.arange(0)
        else:
            words, pairs, rows = self.chunks[number]
        return PairBatch(
            words, pairs, torch.from_numpy(self.different[rows]), torch.ones(1, len(rows), dtype=torch.bool)
        )

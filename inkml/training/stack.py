"""What the LightningModules of all pair models share: logging, validation, and early stopping for each member."""

from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor

from inkml.models.pair_model import Descriptions, PairModel
from inkml.settings import SettingsError

CHECK_EVERY = 10  # steps; looking at the loss makes the host wait for the device


class PairBatch(NamedTuple):
    """Validation pairs."""

    words: Descriptions
    pairs: Tensor  # [P, 2]
    different: Tensor  # [P]
    chosen: Tensor  # [members or 1, P]: which of them each member validates on

    @classmethod
    def of(cls, words: Descriptions, pairs: Tensor, different: Tensor, chosen: Tensor) -> PairBatch:
        """Without the pairs and words that no member needs."""
        used = chosen.any(0)
        rows, pairs = pairs[used].unique(return_inverse=True)
        return cls(words.take(rows, rows.device), pairs, different[used], chosen[:, used])


class StackModule(pl.LightningModule):
    """Trains a stack of members, and logs ``train/loss``, ``validation/loss`` and ``validation/accuracy``.

    With a ``patience``, each member stops on its own validation pairs and ends with its best weights. Members may
    belong to different folds, and one fold's validation pairs are another's test pairs.
    """

    best_loss: Tensor
    stale: Tensor

    def __init__(self, model: PairModel, patience: int | None = None) -> None:
        super().__init__()
        self.model, self.patience = model, patience
        self._last_loss: Tensor | None = None
        if patience:
            self.best = model.select(range(model.members)).requires_grad_(False)
            self.register_buffer("best_loss", torch.full((model.members,), torch.inf))
            self.register_buffer("stale", torch.zeros(model.members))

    def loss(self, batch: Any) -> Tensor:
        """``[members]``."""
        raise NotImplementedError

    def fitted(self) -> PairModel:
        """A copy of the result, on the CPU."""
        validated = self.patience and self.best_loss.isfinite().all()
        return (self.best if validated else self.model).select(range(self.model.members)).eval()

    def training_step(self, batch: Any) -> Tensor:
        losses = self.loss(batch)
        if self.global_step % CHECK_EVERY == 0 and not losses.isfinite().all():
            raise FloatingPointError(f"training diverged at step {self.global_step}; lower model.learning_rate")
        self._last_loss = losses.detach().mean()
        self.log("train/loss", self._last_loss, prog_bar=True, batch_size=1)
        return losses.sum()

    def on_train_batch_end(self, *_: object) -> None:
        if self.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True  # which makes Lightning validate, even in the middle of an epoch

    def on_train_epoch_end(self) -> None:
        every = self.trainer.log_every_n_steps or 1  # type: ignore[attr-defined]
        if self._last_loss is not None and self.global_step % every:  # else the last step is in the log already
            self.log("train/loss", self._last_loss, sync_dist=True)

    def on_validation_epoch_start(self) -> None:
        self._sums = torch.zeros(3, self.model.members, device=self.device)

    def validation_step(self, batch: PairBatch) -> None:
        logits = self.model.member_logits(batch.words, batch.pairs)
        losses = torch.nn.functional.softplus(logits.where(~batch.different, -logits))
        self._sums += (
            torch.stack([torch.ones_like(losses), losses, (logits > 0) == batch.different]) * batch.chosen
        ).sum(2)

    def on_validation_epoch_end(self) -> None:
        counts = self._sums[0]
        if self.patience and not counts.all():
            raise SettingsError("trainer.patience needs validation pairs in every fold; set split.validation")
        if not counts.any():
            return
        losses, right = self._sums[1:] / counts
        figures = {"validation/loss": losses.nanmean(), "validation/accuracy": right.nanmean()}
        self.log_dict(figures, prog_bar=True, sync_dist=True)
        if self.patience and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            improved = (losses < self.best_loss) & (self.stale < self.patience)
            for kept, current in zip(self.best.state_dict().values(), self.model.state_dict().values(), strict=True):
                kept[improved] = current[improved]
            self.best_loss, self.stale = losses.where(improved, self.best_loss), (self.stale + 1) * ~improved
            self.trainer.should_stop |= bool((self.stale >= self.patience).all())

"""Full-batch gradient descent on all folds of the paper's MLP at once."""

from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from inkml.data.descriptions import describe_pairs
from inkml.data.splits import Fold
from inkml.data.word_set import WordSet
from inkml.models.pair_model import PairModel, initialise
from inkml.models.paper_mlp import PaperMLP
from inkml.ops.pointsets import block_elements
from inkml.settings import validated
from inkml.training.config import PaperMLPRecipe, Trainer
from inkml.training.loaders import whole_loader
from inkml.training.loop import Job
from inkml.training.stack import PairBatch, StackModule
from inkml.training.trainer import run_lightning


class Chunk(NamedTuple):
    """A few ordered pairs. The first layer is computed once for each word and place, not once for each pair."""

    inputs: Tensor  # [T, 16]: the statistics of the words in these pairs, and a one
    rows: Tensor  # [C, 2]: into those words as first words, followed by the same as second words
    different: Tensor  # [C, 1]
    weights: Tensor  # [C, members]
    pairs_by_row: Tensor
    offsets: Tensor


def make_chunks(features: Tensor, pairs: Tensor, different: Tensor, weights: Tensor, hidden: int) -> list[Chunk]:
    inputs = functional.pad(features, (0, 1), value=1)
    size = max(1, 6 * block_elements(pairs.device) // (hidden * weights.shape[1]))
    chunks = []
    for some, labels, shares in zip(pairs.split(size), different.split(size), weights.split(size), strict=True):
        used, rows = some.unique(return_inverse=True)
        rows[:, 1] += len(used)
        counts, by_row = rows.flatten().bincount(minlength=2 * len(used)), rows.flatten().argsort(stable=True) // 2
        chunks.append(Chunk(inputs[used], rows, labels[:, None], shares, by_row, counts.cumsum(0) - counts))
    return chunks


class PairLoss(torch.autograd.Function):
    """Each member's weighted cross-entropy.

    The gradient is taken chunk by chunk while the activations are still in cache. Autograd would write
    them all to memory and read them back, which takes several times as long.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, weight: Tensor, bias: Tensor, chunks: list[Chunk]) -> Tensor:
        """``first`` is ``[2, 16, hidden, members]``, ``weight`` ``[hidden, members]``, ``bias`` ``[members]``."""
        flat = first.flatten(2)
        to_first, to_weight = torch.zeros_like(flat), torch.zeros_like(weight)
        losses, to_bias = torch.zeros_like(bias), torch.zeros_like(bias)
        for chunk in chunks:
            inputs = chunk.inputs.expand(2, -1, -1)
            shares = torch.bmm(inputs, flat).flatten(0, 1)
            hidden = functional.embedding_bag(chunk.rows, shares, mode="sum").sigmoid_().view(-1, *weight.shape)
            scratch = hidden * weight
            logits = scratch.sum(1).add_(bias)
            losses += functional.softplus(logits).addcmul_(logits, chunk.different, value=-1).mul_(chunk.weights).sum(0)
            error = logits.sigmoid_().sub_(chunk.different).mul_(chunk.weights)
            to_bias += error.sum(0)
            to_weight += torch.mul(hidden, error[:, None], out=scratch).sum(0)
            slopes = scratch.addcmul_(scratch, hidden, value=-1).flatten(1)
            to_shares = functional.embedding_bag(chunk.pairs_by_row, slopes, chunk.offsets, mode="sum")
            to_first.baddbmm_(inputs.mT, to_shares.unflatten(0, (2, -1)))
        ctx.save_for_backward(to_first.view_as(first).mul_(weight), to_weight, to_bias)
        return losses

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer[0] for gradient in ctx.saved_tensors), None


class FullBatch:
    """One process's share of every member's training pairs. Each step gets it, so it moves to the device only once."""

    def __init__(self, features: Tensor, pairs: Tensor, different: Tensor, weights: Tensor, hidden: int) -> None:
        self.tensors, self.hidden = (features, pairs, different, weights), hidden
        self.chunks: list[Chunk] = []

    def to(self, device: torch.device, **_: object) -> FullBatch:
        if not self.chunks:
            features, pairs, different, weights = (each.to(device) for each in self.tensors)
            self.chunks = make_chunks(features, pairs, different, weights, self.hidden)
        return self


class PaperMLPDataModule(pl.LightningDataModule):
    """The words' statistics, for one member of a `PaperMLPModule` for each of the ``folds``."""

    def __init__(self, words: WordSet, folds: list[Fold], steps_per_epoch: int = Trainer().steps_per_epoch) -> None:
        super().__init__()
        self.words, self.pairs = describe_pairs(words, PaperMLP)
        self.different, self.steps_per_epoch = torch.from_numpy(words.different), steps_per_epoch
        self.training, self.validating = torch.zeros(2, len(folds), len(self.pairs), dtype=torch.bool)
        for member, fold in enumerate(folds):
            self.training[member, fold.train], self.validating[member, fold.validation] = True, True

    def statistics_of(self, member: int) -> Tensor:
        return self.words.features[self.pairs[self.training[member]].unique()]

    def batch(self, hidden: int, rank: int = 0, processes: int = 1) -> FullBatch:
        """Both orders of each pair, weighted so that the processes' mean is the full gradient."""
        used = self.training.any(0)
        examples = (
            torch.stack([self.pairs[used], self.pairs[used].flip(1)], 1).flatten(0, 1),
            self.different[used].float().repeat_interleave(2),
            (processes * self.training / (2 * self.training.sum(1, keepdim=True))).T[used].repeat_interleave(2, 0),
        )
        pairs, different, weights = (each.tensor_split(processes)[rank] for each in examples)
        return FullBatch(self.words.features, pairs, different, weights, hidden)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        batch = self.batch(trainer.lightning_module.hparams["hidden"], trainer.global_rank, trainer.world_size)
        return whole_loader([batch] * self.steps_per_epoch, trainer, 0)

    def val_dataloader(self) -> DataLoader:
        return whole_loader([PairBatch.of(self.words, self.pairs, self.different, self.validating)], self.trainer, 0)


class PaperMLPModule(StackModule):
    """``recipe`` takes the keys of `PaperMLPRecipe`."""

    model: PaperMLP

    def __init__(self, members: int = 1, seed: int = 0, patience: int | None = None, **recipe: Any) -> None:
        self.recipe = validated(PaperMLPRecipe, recipe)
        initialise(model := PaperMLP(members, self.recipe.hidden), seed)
        super().__init__(model, patience)
        self.save_hyperparameters({**self.recipe.model_dump(), "members": members, "seed": seed, "patience": patience})

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.recipe.standardise:
            self.standardise(self.trainer.datamodule)  # type: ignore[attr-defined]

    def standardise(self, data: PaperMLPDataModule) -> None:
        for member in range(self.model.members):
            seen = data.statistics_of(member)
            self.model.mean[member], self.model.scale[member] = seen.mean(0), seen.std(0).clamp(min=1e-6)

    def loss(self, batch: FullBatch) -> Tensor:
        model = self.model
        with torch.autocast(self.device.type, enabled=False):
            # Each member's scaling is folded into its weights, so that all members share their inputs.
            scaled = model.hidden.weight.unflatten(1, (2, -1)) / model.scale[..., None]
            first = torch.cat([scaled, model.hidden.bias[:, None] / 2 - model.mean[:, None] @ scaled], 2)
            first, second = (each.movedim(0, -1).contiguous() for each in (first, model.output.weight[..., 0]))
            return PairLoss.apply(first, second, model.output.bias.flatten(), batch.chunks)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.model.parameters(), self.recipe.learning_rate, momentum=self.recipe.momentum)


def fit(job: Job, folds: list[Fold]) -> list[PairModel]:
    recipe = job.config.model
    assert isinstance(recipe, PaperMLPRecipe)
    config = job.config
    module = PaperMLPModule(len(folds), config.seed, config.trainer.patience, **recipe.model_dump())
    data = PaperMLPDataModule(job.words, folds, config.trainer.steps_per_epoch)
    run_lightning(module, config, job.folder, "stack", recipe.steps, data=data)
    stack = module.fitted()
    return [stack.select([member]) for member in range(len(folds))]

"""Full-batch gradient descent on all folds of the paper's MLP at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkml.data.descriptions import describe_pairs
from inkml.data.splits import Fold
from inkml.models.pair_model import PairModel, initialise
from inkml.models.paper_mlp import PaperMLP
from inkml.ops.pointsets import block_elements
from inkml.training.config import PaperMLPRecipe
from inkml.training.loop import Job, PairTraining, train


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


class PaperMLPTraining(PairTraining):
    model: PaperMLP

    def __init__(self, job: Job, folds: list[Fold], recipe: PaperMLPRecipe) -> None:
        words, pairs = describe_pairs(job.words, PaperMLP)
        model = PaperMLP(len(folds), recipe.hidden)
        initialise(model, job.config.seed)
        training, validating = torch.zeros(2, len(folds), len(pairs), dtype=torch.bool)
        for member, fold in enumerate(folds):
            training[member, fold.train], validating[member, fold.validation] = True, True
            if recipe.standardise:
                seen = words.features[pairs[fold.train].unique()]
                model.mean[member], model.scale[member] = seen.mean(0), seen.std(0).clamp(min=1e-6)
        super().__init__(model, job, words, pairs, validating)
        used = training.any(0)
        self.recipe = recipe
        self.examples = (
            torch.stack([pairs[used], pairs[used].flip(1)], 1).flatten(0, 1),
            torch.from_numpy(job.words.different)[used].float().repeat_interleave(2),
            (training / (2 * training.sum(1, keepdim=True))).T[used].repeat_interleave(2, 0),
        )

    def on_fit_start(self) -> None:
        self.shard(self.global_rank, self.trainer.world_size)

    def shard(self, rank: int, processes: int) -> None:
        """Take this process's share of the pairs, weighted so that the processes' mean is the full gradient."""
        pairs, different, weights = (each.tensor_split(processes)[rank].to(self.device) for each in self.examples)
        self.words = self.words.take(torch.arange(len(self.words.pixels)), self.device)
        self.chunks = make_chunks(self.words.features, pairs, different, weights * processes, self.recipe.hidden)

    def loss(self, step: int) -> Tensor:
        model = self.model
        with torch.autocast(self.device.type, enabled=False):
            # Each member's scaling is folded into its weights, so that all members share their inputs.
            scaled = model.hidden.weight.unflatten(1, (2, -1)) / model.scale[..., None]
            first = torch.cat([scaled, model.hidden.bias[:, None] / 2 - model.mean[:, None] @ scaled], 2)
            first, second = (each.movedim(0, -1).contiguous() for each in (first, model.output.weight[..., 0]))
            return PairLoss.apply(first, second, model.output.bias.flatten(), self.chunks)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.model.parameters(), self.recipe.learning_rate, momentum=self.recipe.momentum)


def fit(job: Job, folds: list[Fold]) -> list[PairModel]:
    recipe = job.config.model
    assert isinstance(recipe, PaperMLPRecipe)
    stack = train(PaperMLPTraining(job, folds, recipe), job, "stack", recipe.steps)
    return [stack.select([member]) for member in range(len(folds))]

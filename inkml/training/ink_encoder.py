"""Training and calibrating the default model."""

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from inkml.data.descriptions import describe_pairs, describe_view
from inkml.data.splits import Fold
from inkml.features.pixel_features import with_hues
from inkml.models.ink_encoder import InkEncoder, mean_colour
from inkml.models.pair_model import Calibration, Descriptions, PairModel, initialise
from inkml.models.weights import load_model, save_model
from inkml.settings import SettingsError
from inkml.training.calibration import fit_line, pens_to_leave_out, supported_log10_lr
from inkml.training.config import EncoderRecipe
from inkml.training.encoder_batches import DIFFERENT, MADE_UP, REAL, SAME, Batches
from inkml.training.loop import Job, PairTraining, in_parallel, train
from inkml.training.schedule import one_cycle

CALIBRATION_PULL = 0.02
LABEL_NOISE = 0.03  # some labels are wrong and some pens look alike, so no pair may cost more than -log of this


class EncoderTraining(PairTraining):
    model: InkEncoder

    def __init__(self, model: InkEncoder, job: Job, fold: Fold, batches: Batches) -> None:
        words, pairs = describe_pairs(job.words, InkEncoder)
        validating = torch.zeros(model.members, len(pairs), dtype=torch.bool)
        validating[:, fold.validation] = True
        super().__init__(model, job, words, pairs, validating)
        self.batches, self.recipe, self.seed = batches, batches.recipe, job.config.seed

    def on_fit_start(self) -> None:
        views = self.batches.views
        if (
            self.device.type == "cuda"
            and 2 * sum(view.features.nbytes for view in views) < torch.cuda.mem_get_info()[0]
        ):
            self.batches.views = [Descriptions(*(each.to(self.device) for each in view)) for view in views]

    def loss(self, step: int) -> Tensor:
        seed = int(np.random.SeedSequence([self.seed, step, self.global_rank]).generate_state(1)[0])
        with torch.autocast(self.device.type, enabled=False):
            batch = self.batches.draw(torch.Generator().manual_seed(seed), self.device)
        embedded = self.model.embed_each(batch.features, batch.pixels).unflatten(1, (-1, REAL + MADE_UP))
        real = embedded[:, :, :REAL]
        logits = self._all_against(embedded, real)
        within, made_up = logits[:, :, :REAL], logits[:, :, REAL:]
        weight = self.recipe.made_up_weight
        different = _mean_loss(within, batch.within == DIFFERENT)
        different = different + weight * _mean_loss(made_up, batch.within[:, :, :MADE_UP] == SAME)
        total = different / (1 + weight) + _mean_loss(-within, batch.within == SAME)
        if batch.across is not None:
            across = self._all_against(real.flatten(1, 2), real.flatten(1, 2))
            apart = _mean_loss(across, batch.across == DIFFERENT) + _mean_loss(-across, batch.across == SAME)
            total = total + self.recipe.cross_document_weight * apart
        return total

    def _all_against(self, rows: Tensor, columns: Tensor) -> Tensor:
        a, b = torch.broadcast_tensors(rows[..., :, None, :], columns[..., None, :, :])
        return self.model.compare(a.flatten(1, -2), b.flatten(1, -2)).view(a.shape[:-1])

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return one_cycle(self.model, self.recipe.learning_rate, self.recipe.weight_decay, self.recipe.steps)


def _mean_loss(logits: Tensor, chosen: Tensor) -> Tensor:
    """Each member's cross-entropy over the chosen pairs, whose logits ought to be positive."""
    losses = -(LABEL_NOISE + (1 - LABEL_NOISE) * logits.float().sigmoid()).log()
    return (losses * chosen).flatten(1).sum(1) / chosen.flatten(1).sum(1).clamp(min=1)


def _new_model(recipe: EncoderRecipe, batches: Batches, seed: int) -> InkEncoder:
    model = InkEncoder(recipe.members, recipe.hidden, recipe.embedding)
    initialise(model, seed)
    for member in range(model.members):
        pixels = with_hues(batches.views[0].features[batches.words_of(member), :64].flatten(0, 1).double())
        spread = pixels.std(0).clamp(min=1e-4)
        variances, axes = torch.linalg.eigh((pixels / spread).T.cov())
        model.mean[member], model.whitening[member] = pixels.mean(0), axes / (variances + 0.01).sqrt() / spread[:, None]
    return model


def _calibrate(model: PairModel, job: Job, rows: np.ndarray, left_out: list[set[str]] | None) -> Calibration:
    """On each member's left-out pens; or, if the model has trained on none of these pens, on all pairs."""
    words, pairs = describe_pairs(job.words, InkEncoder)
    pens, different = job.words.pen[job.words.pairs[rows]], job.words.different[rows]
    logits = model.member_logits(words, pairs[rows]).cpu().numpy()
    if left_out is None:
        logits, unseen = logits.mean(0, keepdims=True), np.ones((1, len(rows)), bool)
    else:
        unseen = np.stack([np.isin(pens, list(share)).all(1) for share in left_out])
    labels = np.broadcast_to(different, logits.shape)[unseen]
    if len(set(labels)) < 2:
        return Calibration()
    slope, offset = fit_line(logits[unseen], labels, CALIBRATION_PULL, LABEL_NOISE)
    used, first = np.unique(pairs[rows].numpy(), return_index=True)
    described, pen = words.take(torch.from_numpy(used), torch.device("cpu")), pens.flatten()[first]
    colours = mean_colour(described).numpy()
    # Names that hold only within a page do not say how many pens there are: count the fullest page's.
    pages = job.words.document[job.words.pairs[rows]].flatten()[first]
    count = len(set(pen)) if job.words.pens_are_global else max(len(set(pen[pages == page])) for page in set(pages))
    return Calibration(
        slope,
        offset,
        supported_log10_lr(count),
        float(described.pixels.min()),
        [np.median(colours[pen == name], 0).round(4).tolist() for name in np.unique(pen)],
    )


def _fit_fold(job: Job, fold: Fold, recipe: EncoderRecipe) -> PairModel:
    name = f"{fold.name}.{fold.inner}".replace("/", "_").replace("=", "_")
    finished = job.folder / "folds" / f"{name}.safetensors"
    if finished.exists():
        return load_model(finished)
    model = load_model(recipe.init) if recipe.init else None
    if not isinstance(model, InkEncoder | None) or (model is None and not recipe.steps):
        raise SettingsError("model.init must name an ink encoder, and model.steps=0 needs one")
    left_out = None
    if recipe.steps:
        left_out = pens_to_leave_out(job.words, fold.train, model.members if model else recipe.members, job.config.seed)
        views = [describe_view(job.words, InkEncoder, view) for view in range(recipe.views)]
        batches = Batches(job.words, fold.train, left_out, views, recipe)
        module = EncoderTraining((model or _new_model(recipe, batches, job.config.seed)).train(), job, fold, batches)
        model = train(module, job, name, recipe.steps, clip=2.0)
    assert model is not None
    model.calibration = _calibrate(model, job, fold.train, left_out)
    save_model(model, finished)
    return model


def fit(job: Job, folds: list[Fold]) -> list[PairModel]:
    recipe = job.config.model
    assert isinstance(recipe, EncoderRecipe)
    return in_parallel(_fit_fold, [(job, fold, recipe) for fold in folds], job.config, "folds")

"""From a model's config to one fitted model a fold."""

from inkml.data.descriptions import describe_pairs
from inkml.data.sources import import_function
from inkml.data.splits import Fold
from inkml.models.histogram_match import HistogramMatch
from inkml.models.pair_model import Calibration, PairModel
from inkml.training import ink_encoder, paper_mlp
from inkml.training.calibration import fit_line
from inkml.training.config import CustomRecipe
from inkml.training.loop import Job


def _fit_histogram_match(job: Job, folds: list[Fold]) -> list[PairModel]:
    distances = HistogramMatch()(*describe_pairs(job.words, HistogramMatch)).numpy()
    models: list[PairModel] = [HistogramMatch() for _ in folds]
    for model, fold in zip(models, folds, strict=True):
        model.calibration = Calibration(*fit_line(distances[fold.train], job.words.different[fold.train]))
    return models


def fit_models(job: Job, folds: list[Fold]) -> list[PairModel]:
    recipe = job.config.model
    if isinstance(recipe, CustomRecipe):
        return import_function("model.fit", recipe.fit)(job, folds, **recipe.options)
    return {"default": ink_encoder.fit, "paper_mlp": paper_mlp.fit, "gorai": _fit_histogram_match}[recipe.kind](
        job, folds
    )

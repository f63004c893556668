"""The typed groups of a training or evaluation run, each value with its one default."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from inkml.data.sources import DataSource, Idrbt
from inkml.data.splits import Split
from inkml.models import ink_encoder, paper_mlp
from inkml.settings import Group
from inkml.training.finder_recipe import FinderRecipe

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]


class PaperMLPRecipe(Group):
    kind: Literal["paper_mlp"] = "paper_mlp"
    hidden: PositiveInt = paper_mlp.HIDDEN_UNITS
    steps: PositiveInt = 5000
    learning_rate: PositiveFloat = 0.2
    momentum: float = Field(default=0.9, ge=0, lt=1)
    standardise: bool = True


class Fitting(Group):
    """The encoder and its loss: the keys of `InkModule`."""

    init: str | None = None  # weights to start from
    members: PositiveInt = 4
    hidden: PositiveInt = ink_encoder.HIDDEN_UNITS
    embedding: int = Field(default=ink_encoder.EMBEDDING, gt=0, multiple_of=ink_encoder.HEADS)
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.02
    made_up_weight: NonNegativeFloat = 3.0
    cross_document_weight: NonNegativeFloat = 0.2


class Sampling(Group):
    """The encoder's batches: the keys of `InkDataModule`."""

    documents_per_step: PositiveInt = 12
    page_share: float = Field(default=0.5, ge=0, lt=1)  # of those, the unlabelled pages' beside labelled words
    pixels_per_word: int = Field(default=64, gt=0, le=512)
    views: PositiveInt = 21  # at most; a large set gets fewer
    page_views: PositiveInt = 4


class EncoderRecipe(Sampling, Fitting):
    kind: Literal["default"] = "default"
    steps: NonNegativeInt = 1200  # with 0, the weights of `init` are only recalibrated


class GoraiRecipe(Group):
    kind: Literal["gorai"] = "gorai"


class CustomRecipe(Group):
    kind: Literal["custom"] = "custom"
    fit: str = ""  # package.module:function
    options: dict[str, Any] = Field(default_factory=dict)


Recipe = Annotated[EncoderRecipe | PaperMLPRecipe | GoraiRecipe | CustomRecipe, Field(discriminator="kind")]


class Trainer(Group):
    precision: Precision = "32-true"
    steps_per_epoch: PositiveInt = 250  # between validations, and between checkpoints
    patience: PositiveInt | None = None  # validations without improvement before a model stops
    workers: NonNegativeInt | None = None  # loader processes; by default none on a CPU, and up to 8 for each GPU
    parallel_folds: PositiveInt | None = None  # folds on a CPU, and an evaluation's pages; by default one a core


class Device(Group):
    kind: str = "auto"
    count: PositiveInt | Literal["all"] = 1


class TrainConfig(Group):
    seed: NonNegativeInt = 0
    data: DataSource = Idrbt()
    split: Split = Split()
    model: Recipe = EncoderRecipe()
    finder: FinderRecipe = FinderRecipe()
    trainer: Trainer = Trainer()
    device: Device = Device()
    logger: dict[str, Any] = Field(default={"_target_": "pytorch_lightning.loggers.TensorBoardLogger"})
    callbacks: dict[str, dict[str, Any] | None] = Field(default_factory=dict)

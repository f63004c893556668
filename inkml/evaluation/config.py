"""The settings of an evaluation, on top of those of training."""

from typing import Literal

from pydantic import Field, PositiveInt, field_validator

from inkml.data.synthetic.degrade import DEGRADATIONS
from inkml.settings import Group, Knn, Sliding
from inkml.training.config import TrainConfig


class Checks(Group):
    degradations: tuple[str, ...] = ()
    development_folds: tuple[str, ...] = ()  # the folds that a model was designed on, reported apart

    @field_validator("degradations")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - DEGRADATIONS.keys():
            raise ValueError(f"no degradation {min(unknown)}; there are {', '.join(DEGRADATIONS)}")
        return names


class Cubes(Group):
    sources: tuple[Literal["real", "cheques", "simulated", "masks", "notes"], ...] = ("real", "cheques", "simulated")
    real: str | None = None  # a MATLAB file that holds a cube and its labels
    masks: str | None = None  # CSV: cube, mask
    notes: str | None = None  # CSV: cube, pen, writer
    seed: int = Field(default=1, ge=0)  # of the simulated inks; the default method was designed on seed 0
    writers: int = Field(default=7, ge=2)
    cheque_stride: PositiveInt = 25  # their lines are long and their strokes heavy
    search_stride: PositiveInt = 12
    search_cubes: PositiveInt = 3
    most_bands: PositiveInt = 6
    knn: Knn = Knn()
    window: Sliding = Sliding()


class Pages(Group):
    other: str | None = None  # CSV of handwriting outside the word boxes; by default other_handwriting.csv, if present
    finder: str | None = None  # weights to use, in place of training two finders that have not seen the test pages


class Collections(Group):
    path: str | None = None  # a folder with pages.csv; by default $INKML_DATA/collections
    trained: tuple[str, ...] = ("cinnamon", "kalapa")  # a fold leaves out each; the others never train
    finders: dict[str, str] = Field(default_factory=dict)  # for each fold, weights that have not seen its collection
    additions: PositiveInt = 150  # altered pages of each kind for a collection, but one to six a page
    development: str | None = None  # a pattern for COLLECTION/FILE; the other pages are also reported apart


class RunConfig(TrainConfig):
    protocol: Literal["pairs", "dansena2017", "luo2015", "pages", "collections", "finder"] = "pairs"
    checks: Checks = Checks()
    cubes: Cubes = Cubes()
    pages: Pages = Pages()
    collections: Collections = Collections()

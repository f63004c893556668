"""The ``finder`` group of a training run."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from inkml.settings import Group

Folders = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class FinderRecipe(Group):
    init: str | None = None  # weights to start from: default, or a file
    handwriting: Folders = ()  # folders of pages or lines that hold no print but rules
    printed: Folders = ()  # folders of pages that hold no handwriting
    validation: float = Field(default=0.1, ge=0, lt=1)  # the share of each source's pages that is held out
    forms: PositiveInt = 500  # generated ones; stamps, words and scraps of print go with them
    steps: PositiveInt = 16000
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"  # bfloat16 where the hardware has it
    tiles_per_step: PositiveInt = 12
    learning_rate: PositiveFloat = 0.006
    weight_decay: NonNegativeFloat = 0.02

"""The ``data`` group: where labelled words and cubes come from."""

import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from inkml.data import word_files
from inkml.data.word_set import WordSet
from inkml.settings import Group, SettingsError


def import_function(setting: str, name: str) -> Callable[..., Any]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"{setting}: cannot import {name!r} ({error}); expected package.module:function") from error


def given_path(setting: str, path: str | None, in_real_data: str | None = None) -> Path:
    """``path``, or else its usual place in the folder that ``INKML_DATA`` names."""
    if path is not None:
        return Path(path).expanduser()
    if in_real_data and os.environ.get("INKML_DATA"):
        return Path(os.environ["INKML_DATA"]) / in_real_data
    raise SettingsError(f"set {setting}" + (", or INKML_DATA to the folder of real data" if in_real_data else ""))


class Words(Group):
    kind: Literal["words"] = "words"
    path: str | None = None
    pens: Literal["global", "per_page"] = "global"

    def rows(self) -> word_files.PlacedRows:
        return word_files.table_rows(given_path("data.path", self.path))

    def load(self) -> WordSet:
        return word_files.load_words(self.rows(), self.pens == "global")


class Crops(Group):
    kind: Literal["crops"] = "crops"
    path: str | None = None

    def load(self) -> WordSet:
        return word_files.load_crop_folders(given_path("data.path", self.path))


class Idrbt(Group):
    kind: Literal["idrbt"] = "idrbt"
    path: str | None = None

    def rows(self) -> word_files.PlacedRows:
        return word_files.idrbt_rows(given_path("data.path", self.path, "idrbt"))

    def load(self) -> WordSet:
        return word_files.load_words(self.rows())


class Simulated(Group):
    kind: Literal["simulated"] = "simulated"
    seed: int = Field(default=0, ge=0)
    documents: PositiveInt = 40

    def load(self) -> WordSet:
        from inkml.data.simulated import simulated_words

        return simulated_words(self.documents, self.seed)


class Custom(Group):
    kind: Literal["custom"] = "custom"
    loader: str = ""  # package.module:function
    options: dict[str, Any] = Field(default_factory=dict)

    def load(self) -> WordSet:
        return import_function("data.loader", self.loader)(**self.options)


DataSource = Annotated[Words | Crops | Idrbt | Simulated | Custom, Field(discriminator="kind")]

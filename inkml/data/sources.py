"""The ``data`` group: where words and cubes come from."""

import os
import pkgutil
from collections.abc import Callable, Sequence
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


def load_pages(folders: str | Sequence[str], labelled: WordSet | None = None) -> WordSet:
    from inkml.data import unlabelled_pages

    names = [folders] if isinstance(folders, str) else folders
    return unlabelled_pages.load_pages([Path(each).expanduser() for each in names], labelled)


class Pages(Group):
    kind: Literal["pages"] = "pages"
    path: str | tuple[str, ...] | None = None

    def load(self) -> WordSet:
        if not self.path:
            raise SettingsError("set data.path to a folder of scans")
        return load_pages(self.path)


class Labelled(Group):
    pages: str | tuple[str, ...] | None = None  # folders of unlabelled pages that also train

    def labelled(self) -> WordSet:
        raise NotImplementedError

    def load(self) -> WordSet:
        words = self.labelled()
        return load_pages(self.pages, words) if self.pages else words


class Words(Labelled):
    kind: Literal["words"] = "words"
    path: str | None = None
    pens: Literal["global", "per_page"] = "global"

    def rows(self) -> word_files.PlacedRows:
        return word_files.table_rows(given_path("data.path", self.path))

    def labelled(self) -> WordSet:
        return word_files.load_words(self.rows(), self.pens == "global")


class Crops(Labelled):
    kind: Literal["crops"] = "crops"
    path: str | None = None

    def labelled(self) -> WordSet:
        return word_files.load_crop_folders(given_path("data.path", self.path))


class Idrbt(Labelled):
    kind: Literal["idrbt"] = "idrbt"
    path: str | None = None

    def rows(self) -> word_files.PlacedRows:
        return word_files.idrbt_rows(given_path("data.path", self.path, "idrbt"))

    def labelled(self) -> WordSet:
        return word_files.load_words(self.rows())


class Simulated(Labelled):
    kind: Literal["simulated"] = "simulated"
    seed: int = Field(default=0, ge=0)
    documents: PositiveInt = 40

    def labelled(self) -> WordSet:
        from inkml.data.simulated import simulated_words

        return simulated_words(self.documents, self.seed)


class Custom(Labelled):
    kind: Literal["custom"] = "custom"
    loader: str = ""  # package.module:function
    options: dict[str, Any] = Field(default_factory=dict)

    def labelled(self) -> WordSet:
        return import_function("data.loader", self.loader)(**self.options)


DataSource = Annotated[Words | Pages | Crops | Idrbt | Simulated | Custom, Field(discriminator="kind")]

"""Fitting pair models with Lightning, which loads when one of these names is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inkml.training.ink_data import InkDataModule
    from inkml.training.ink_encoder import InkModule

__all__ = ["InkDataModule", "InkModule"]
_HOMES = {"InkDataModule": "ink_data", "InkModule": "ink_encoder"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

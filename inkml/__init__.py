"""Finds handwriting that was added to a document in a different ink."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inkml import ops
    from inkml.records import InputError
    from inkml.report.picture import plot
    from inkml.scanner.api import compare, scan, scan_many
    from inkml.scanner.predictor import Scanner
    from inkml.settings import Settings, SettingsError

__version__ = "0.2.0"
__all__ = ["InputError", "Scanner", "Settings", "SettingsError", "compare", "ops", "plot", "scan", "scan_many"]

# Imported on first use, so that `inkml --help` does not wait for torch.
_HOMES = {
    **dict.fromkeys(("compare", "scan", "scan_many"), "scanner.api"),
    **dict.fromkeys(("Settings", "SettingsError"), "settings"),
    "InputError": "records",
    "Scanner": "scanner.predictor",
    "plot": "report.picture",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("inkml.ops")
    if name in _HOMES:
        return getattr(import_module(f"inkml.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'inkml' has no attribute {name!r}")

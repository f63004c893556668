"""The `inkml` command."""

from inkml.cli.main import main

__all__ = ["main"]

"""Paths on Hydra's command line, whose grammar takes only a few ASCII characters without quotes."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

OVERRIDE = re.compile(r"(\+{0,2}[\w.@/]+)=(.+)", re.DOTALL)
PATH_KEY = re.compile(r".*\.(\w*path|\w*dir|pages|handwriting|init|other|real|masks|notes|options\..*)")


def with_quoted_paths(arguments: list[str]) -> list[str]:
    """What Hydra can read stays as it is, unless it is also the name of a file."""
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    return [
        f"{match[1]}={_value(match[1], match[2], sweeping)}" if (match := OVERRIDE.fullmatch(each)) else each
        for each in arguments
    ]


def _value(key: str, text: str, sweeping: bool) -> str:
    # The options of users' functions may be paths, or numbers that happen to name a file.
    is_path = PATH_KEY.fullmatch(key) and (".options." not in key or not _is_readable(text))
    if is_path and text != "null" and os.path.lexists(os.path.expanduser(text)):  # noqa: PTH111  (keeps the spelling)
        return _quoted(text).replace("${", r"\${")
    if _is_readable(text) or (text.isascii() and not is_path):
        return text
    if len(lists := re.split(r"(?<=\]),(?=\[)", text)) > 1:
        return ",".join(_value(key, each, False) for each in lists)
    if text.startswith("[") and text.endswith("]"):
        return f"[{_each(key, text[1:-1])}]"
    return _each(key, text) if sweeping and not key.startswith("hydra.") else _quoted(text)


def _each(key: str, text: str) -> str:
    return ",".join(_value(key, each.strip(), False) for each in text.split(","))


def _is_readable(text: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return False
    return True


def _quoted(text: str) -> str:
    return QuotedString(os.path.expanduser(text), Quote.single).with_quotes()  # noqa: PTH111

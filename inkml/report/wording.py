"""Each finding in plain words."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from inkml.records import NO_EVIDENCE

HEADLINES = {
    "mixed_line": "Different inks within one line of writing",
    "multiple_inks": "Different inks, but only between lines or blocks",
    "not_differentiated": "No difference in ink was found",
    "insufficient_ink": "Not judged: too little handwriting",
    "unsuitable_image": "Not judged: the image cannot show a difference in ink",
    "error": "Not judged: the file could not be processed",
}

MEANINGS = {
    "mixed_line": "This is the pattern that an addition leaves. A pen that ran out, or two people filling in one "
    "form, leaves it too.",
    "multiple_inks": "This is usual where a signature, a date or a note was written with another pen.",
    "not_differentiated": "Many pens look alike to a scanner or camera, so this does not show that only one was used.",
}
BETWEEN_FIELDS = "A field that was filled in later leaves this pattern. So do two people filling in one form."

FIELDS_IN_BRIEF = {
    "mixed_line": "different inks",
    "multiple_inks": "unlike another field",
    "not_differentiated": "no difference found",
}
FIELD_FINDINGS = {
    "mixed_line": "Different inks within the field",
    "multiple_inks": "Its ink differs from another field's",
    "not_differentiated": "No difference found",
    "insufficient_ink": "Not judged: too little handwriting",
    "unsuitable_image": "Not judged: unsuitable image",
    "error": "Not judged",
}

WINDOW_SCORES = {
    "schwarz": "Gain from a second cluster (Schwarz)",
    "p2p": "Distance between two clusters (P2P)",
    "lof": "Outlier score (LOF)",
    "cof": "Outlier score (COF)",
    "inflo": "Outlier score (INFLO)",
}

LIMITS = (
    "Ink cannot show which words came first, who wrote them, or why. Writing pressure, patterned paper, stamps and "
    "print that touches a stroke can all make one ink look like two. This is a screening result: have an examiner "
    "inspect the original before acting on it."
)

Fields = Iterable[Mapping[str, Any]] | None


def _named(fields: Fields, verdict: str) -> list[str]:
    return [each["name"] for each in fields or () if each["verdict"] == verdict]


def headline(ink_verdict: str, fields: Fields = None) -> str:
    """What the ink shows. ``fields`` are those of the page's record."""
    if not fields or ink_verdict not in MEANINGS:
        return HEADLINES[ink_verdict]
    if ink_verdict == "not_differentiated":
        return "No difference in ink was found in the fields"
    if mixed := _named(fields, "mixed_line"):
        return f"Different inks within the field{'s' * (len(mixed) > 1)} {listed(f'“{name}”' for name in mixed)}"
    return "Different inks between fields" if _named(fields, "multiple_inks") else HEADLINES[ink_verdict]


def meaning(ink_verdict: str, fields: Fields = None) -> str | None:
    only_between = _named(fields, "multiple_inks") and not _named(fields, "mixed_line")
    return BETWEEN_FIELDS if only_between and ink_verdict == "mixed_line" else MEANINGS.get(ink_verdict)


def listed(items: Iterable[object], most: int = 20) -> str:
    """
    >>> listed([3, 5, 8]), listed([3, 5, 8], most=2)
    ('3, 5 and 8', '3, 5 and 1 more')
    """
    words = list(map(str, items))
    words = [*words[:most], f"{len(words) - most} more"] if len(words) > most else words
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def score_text(score: float | None) -> str:
    """
    >>> score_text(1.234), score_text(-0.0004), score_text(-9.0)
    ('+1.23', '-0.0004', 'nothing to compare')
    """
    if score is None or score == NO_EVIDENCE:
        return "" if score is None else "nothing to compare"
    return "0" if score == 0 else f"{score:+.{2 if abs(score) >= 0.01 else 4}f}"


def share_text(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share + 1e-9)}%"


def without_options(reason: str | None, opening: str = "") -> str:
    """A record's reason or caution may hold advice for the command line, which a reader of a report cannot follow.

    >>> without_options("no handwriting was found; if there is some, mark it with --regions")
    'No handwriting was found.'
    """
    first, *rest = re.split("(?=; |, or, )", reason or "")
    text = "".join([first, *(part for part in rest if " --" not in part and "=" not in part)]).rstrip(".")
    keeps_its_case = opening or ": " in first  # then it starts with a file's name
    return text and f"{opening}{text if keeps_its_case else text[0].upper() + text[1:]}."

"""Whether a page is flagged for review, which depends on a threshold and is kept apart from what its ink shows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from markupsafe import Markup

from inkml.report.wording import score_text

FLAG = re.compile(r'<span class="review \w+" data-flag="(short|long) (\w+) (\S+) (\S+)">.*?</span>')


@dataclass(frozen=True)
class Budget:
    """The thresholds that ``inkml calibrate`` chose for each kind of page; by default there are none."""

    rate: float | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)

    def threshold(self, kind: str | None, scanned_with: float) -> float:
        return self.thresholds.get(kind or "", scanned_with)

    def __str__(self) -> str:
        return " ".join(f"{kind}:{limit}@{self.rate}" for kind, limit in sorted(self.thresholds.items()))


def flag(form: str, kind: str, score: float, scanned_with: float, budget: Budget) -> Markup:
    """A judged page's flag, with the facts from which `reflagged` words it again."""
    limit = budget.threshold(kind, scanned_with)
    flagged = score > limit
    text = "<b>Flagged for review</b>" if flagged else "<b>Not flagged for review</b>"
    if form == "long":
        own, other = score_text(score), score_text(limit)
        own, other = (f"{score:+.4f}", f"{limit:+.4f}") if own == other and score != limit else (own, other)
        text += f" Its score, {own}, is {'above' if flagged else 'not above'} the threshold of {other}"
        if kind in budget.thresholds:
            text += f", which fits a review budget of {100 * (budget.rate or 0):g}% of the {kind}s"
        text += "."
        if flagged != (score > 0):
            text += " The threshold only chooses the pages to read, and does not change what the ink shows."
    facts = f"{form} {kind} {score} {scanned_with}"
    return Markup(f'<span class="review {"flagged" if flagged else "unflagged"}" data-flag="{facts}">{text}</span>')


def reflagged(html: str, budget: Budget) -> str:
    return FLAG.sub(lambda found: flag(found[1], found[2], float(found[3]), float(found[4]), budget), html)

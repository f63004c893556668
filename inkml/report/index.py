"""The review queue: a run's pages in the order to read them. The browser draws fifty at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inkml.report import wording
from inkml.report.files import Record
from inkml.report.flags import Budget
from inkml.report.templating import render

TIERS = {"mixed_line": 0, "multiple_inks": 1, "not_differentiated": 2}


class Row(NamedTuple):
    """One page of the queue; ``queue.js`` reads these by name."""

    name: str
    page: int
    document: str
    sha256: str | None
    kind: str | None
    ink: str
    headline: str
    score: float | None
    shown_score: str
    threshold: float
    flagged: bool | None
    remarks: str
    fields: str
    report: str = ""  # its stem, if it agrees with the record
    fingerprint: str = ""  # empty for a report of 0.1
    outdated: str = ""  # its stem, if it does not

    @classmethod
    def of(cls, record: Record, document: str, threshold: float) -> Row:
        score, fields, examined = record["score"], record.get("fields"), record.get("examined")
        remarks = [wording.without_options(record.get("reason"))]
        remarks.append(wording.without_options(record.get("caution"), "Caution: "))
        if score is not None and examined is not None and examined < 1:
            remarks.append(f"{wording.share_text(examined)} of the handwriting was examined.")
        return cls(
            record["path"],
            record["page"],
            document,
            record.get("sha256"),
            record["kind"],
            record["ink_verdict"],
            wording.headline(record["ink_verdict"], fields),
            score,
            wording.score_text(score),
            threshold,
            None if score is None else score > threshold,
            " ".join(filter(None, remarks)),
            "\n".join(
                f"{each['verdict']}\t{' '.join(each['name'].split())}\t{wording.score_text(each['score'])}"
                for each in fields or ()
            ),
        )

    @property
    def rank(self) -> tuple:
        return not self.flagged, TIERS.get(self.ink, len(TIERS)), -(self.score or 0), self.name, self.page


def queue_html(rows: Sequence[Row], budget: Budget, passed_over: Mapping[str, int], results_changed: bool) -> str:
    """``rows`` are in the order of their `Row.rank`."""
    judged = [row for row in rows if row.score is not None]
    return render(
        "index.html",
        data={"columns": Row._fields, "rows": rows, "field_findings": wording.FIELDS_IN_BRIEF},
        total=len(rows),
        flagged=sum(bool(row.flagged) for row in judged),
        unflagged_differences=sum(row.ink == "mixed_line" and not row.flagged for row in judged),
        unjudged=len(rows) - len(judged),
        inks=Counter(row.ink for row in judged),
        kinds=Counter(row.kind for row in judged),
        has_fields=any(row.fields for row in rows),
        outdated=len({row.document for row in rows if row.outdated}),
        thresholds=sorted({(row.kind, row.threshold) for row in judged}, reverse=True),
        budget=budget,
        results_changed=results_changed,
        passed_over=passed_over,
    )

"""What a scan says in the terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

from inkml.records import NO_EVIDENCE, Judged, Unjudged

MOST_CAUTIONS, MOST_TYPES = 3, 12


def printable(text: str) -> str:
    """File names may hold line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def page_lines(record: Mapping[str, Any]) -> str:
    page = f", page {record['page']}" if record["page"] > 1 else ""
    lines = [f"{record['path']}{page}: {record['verdict']} ({record['reason'] or _score(record['score'])})"]
    if record["ink_verdict"] != record["verdict"]:
        lines.append(f"  the ink shows: {record['ink_verdict']}; the verdict follows the threshold")
    for field in record.get("fields") or ():
        lines.append(f"  {field['name']}: {field['verdict']} ({_score(field['score'])})")
    if record["caution"]:
        lines.append(f"  caution: {record['caution']}")
    return "\n".join(map(printable, lines))


def _score(score: float | None) -> str:
    return "not judged" if score is None else "nothing to compare" if score == NO_EVIDENCE else f"score {score:+.2f}"


def summary(verdicts: Counter[str], cautions: Counter[str], passed_over: Counter[str], threshold: float) -> str:
    def listed(names: tuple[str, ...]) -> str:
        return ", ".join(f"{verdicts[name]} {name}" for name in names)

    lines = [f"{_counted(verdicts.total(), 'page')}: {listed(get_args(Judged))}."]
    if threshold:
        lines.append(
            f"THRESHOLD: these verdicts follow {threshold:g}, for scans and cubes alike; "
            "each record's ink_verdict says what the ink shows."
        )
    if unjudged := sum(verdicts[name] for name in get_args(Unjudged)):
        lines.append(f"NOT JUDGED: {unjudged} ({listed(get_args(Unjudged))}). These pages are not clean.")
    if cautions:
        lines.append(f"CAUTION: {_counted(cautions.total(), 'page')} may hide a difference.")
        lines += [f"  {each}" for each in _commonest(cautions, MOST_CAUTIONS, "{count}: {name}")]
    if passed_over:
        types = ", ".join(_commonest(passed_over, MOST_TYPES, "{count} {name}"))
        lines.append(f"PASSED OVER: {_counted(passed_over.total(), 'file')}, not read as scans or cubes ({types}).")
    return "\n".join(map(printable, lines))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _commonest(counts: Counter[str], limit: int, form: str) -> list[str]:
    shown = counts.most_common(limit)
    if others := counts.total() - sum(count for _, count in shown):
        shown.append(("other", others))
    return [form.format(count=count, name=name) for name, count in shown]

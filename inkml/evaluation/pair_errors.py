"""For error analysis: a table of every scored pair, and a page of the worst."""

import base64
import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from inkml.data.synthetic.degrade import as_bytes
from inkml.data.word_set import Source, WordSet
from inkml.evaluation.outputs import write_csv
from inkml.evaluation.pairs import Scored
from inkml.models.pair_model import LN_10
from inkml.records import Box
from inkml.report.templating import render

WORST, WORST_OF_A_DOCUMENT = 20, 2  # so that one mislabelled page does not fill the list
LARGEST_PICTURE = (900, 400)
WORD_COLUMNS = ("pen", "image", "page", *Box._fields)


def write_pair_table(path: Path, words: WordSet, pairs: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
    """One row for each of the ``[P, 2]`` pairs: its ``columns``, and then both words."""
    sources = {at: words.source(at) for at in np.unique(pairs).tolist()}
    cells = {at: (str(words.pen[at]), file, page, *box) for at, (file, page, box) in sources.items()}
    rows = zip(*(column.tolist() for column in columns.values()), *pairs.T.tolist(), strict=True)
    header = [*columns, *(f"{name}_{side}" for side in "ab" for name in WORD_COLUMNS)]
    write_csv(path, header, ([*own, *cells[a], *cells[b]] for *own, a, b in rows))


def write_pairs(path: Path, scored: Scored, more: Mapping[str, np.ndarray] | None = None) -> None:
    """All that `Scored.summary` is computed from."""
    columns = {
        "fold": scored.fold,
        "document": scored.units,
        "different": scored.different.astype(int),
        "log10_lr": scored.bounded.astype(float) / LN_10,
        "unbounded_log10_lr": scored.scores.astype(float) / LN_10,
    }
    write_pair_table(path, scored.words, scored.words.pairs[scored.rows], {**columns, **(more or {})})


class _Shown(NamedTuple):
    pen: str
    source: Source
    picture: str


def write_worst_pairs(path: Path, scored: Scored, part: str) -> None:
    words, different, units = scored.words, scored.different, scored.units
    wrong = np.flatnonzero(~scored.right)
    sections = []
    for side in (False, True):
        own, seen = wrong[different[wrong] == side], Counter[int]()
        worst: dict[int, tuple] = {}
        for at in own[np.argsort(-np.abs(scored.scores[own]), kind="stable")]:
            if len(worst) < WORST and seen[units[at]] < WORST_OF_A_DOCUMENT and scored.rows[at] not in worst:
                seen[units[at]] += 1
                shown = [_shown(words, word) for word in words.pairs[scored.rows[at]]]
                worst[scored.rows[at]] = (scored.bounded[at] / LN_10, scored.scores[at] / LN_10, scored.fold[at], shown)
        sections.append((side, len(own), int((different == side).sum()), worst.values()))
    page = render(
        "worst_pairs.html", sections=sections, part=part, labelled=words.labelled.any(), most=WORST_OF_A_DOCUMENT
    )
    path.write_text(page, encoding="utf-8", errors="replace")  # file names need not be valid text


def _shown(words: WordSet, at: int) -> _Shown:
    picture = Image.fromarray(as_bytes(words.crops[at]))
    picture.thumbnail(LARGEST_PICTURE)
    picture.save(encoded := io.BytesIO(), "PNG")
    return _Shown(str(words.pen[at]), words.source(at), base64.b64encode(encoded.getvalue()).decode())

"""Whole pages with no boxes, each judged by a finder and an encoder that never saw its pens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from inkml.data.labelled_pages import LabelledPage, LabelledWord, derived_pages, keep_only
from inkml.data.splits import Fold, make_folds
from inkml.data.synthetic.forms import with_stamp
from inkml.data.word_set import WordSet
from inkml.evaluation.config import RunConfig
from inkml.evaluation.finder import load_pages
from inkml.evaluation.metrics import mean_with_interval, wilson
from inkml.evaluation.outputs import percent, write_table
from inkml.evaluation.pair_errors import write_pairs
from inkml.evaluation.pairs import score_folds
from inkml.features.word import Word
from inkml.io.page import Page
from inkml.models.pair_model import PairModel
from inkml.records import Box, PageResult
from inkml.scanner.predictor import Scanner, Task
from inkml.settings import SettingsError
from inkml.training.loop import Job, in_parallel, on_cores
from inkml.training.recipes import fit_models
from inkml.training.writing_finder import fit_finder

FOUND_SHARE = 0.5  # of a word's ink, inside judged regions
ALARM_RATE = 0.05
KINDS = ("as_written", "single_ink", "one_word", "digits_only", "as_written, stamped", "single_ink, stamped")


@dataclass(frozen=True)
class PageOutcome:
    page: LabelledPage
    flagged: dict[str, bool]
    scores: dict[str, float | None]
    inks: list[int | None]  # of each labelled word, as written; None if it was not found
    outside: list[bool]  # of each region

    def pairs(self, digits: bool | None = None) -> list[bool]:
        """Whether each pair of words is grouped rightly; ``digits`` chooses those with an added digit."""
        words = [(word, ink) for word, ink in zip(self.page.words, self.inks, strict=True) if word.pen]
        return [
            ink_a is not None and ink_b is not None and (ink_a == ink_b) == (a.pen == b.pen)
            for (a, ink_a), (b, ink_b) in combinations(words, 2)
            if digits is None or digits == any(w.role == "added" and "digit" in w.field for w in (a, b))
        ]


def _pen_halves(pages: Sequence[LabelledPage]) -> list[int]:
    """Two halves of the pages that share no pen: on the cheques, the blue and the black."""
    count, family = connected_components(np.array([[bool(a.pens & b.pens) for a in pages] for b in pages]))
    if count < 2:
        raise SettingsError("the pages cannot be split into two sets with no pen in common")
    return (family % 2).tolist()


def _ink_of(word: LabelledWord, rgb: np.ndarray, result: PageResult) -> int | None:
    if result.ink_map is None:
        return None
    inks = result.ink_map[word.box.slices][Word.of(rgb[word.box.slices]).strokes.mask.numpy()]
    return int(np.bincount(inks[inks >= 0]).argmax()) if len(inks) and (inks >= 0).mean() >= FOUND_SHARE else None


def _is_outside(box: Box, rgb: np.ndarray, inside: np.ndarray) -> bool:
    own = inside[box.slices][Word.of(rgb[box.slices]).strokes.mask.numpy()]
    return not len(own) or own.mean() < FOUND_SHARE


def judge_page(page: LabelledPage, model: PairModel, finder: Path | str, derive: bool = True) -> PageOutcome:
    scanner, rgb = Scanner(model, {"finder": str(finder)}, "cpu"), page.read()
    rng = np.random.default_rng(list(page.path.stem.encode()))
    versions = {"as_written": rgb}
    if derive:
        derived = derived_pages(page, rng)
        versions |= {kind: keep_only(rgb, page, kept, rng) for kind, kept in derived.items()}
        if original := derived.get("single_ink"):
            box, seed = original[rng.integers(len(original))].box, rng.integers(2**32)
            for kind in ("as_written", "single_ink"):  # the same stamp on both
                versions[f"{kind}, stamped"] = with_stamp(versions[kind], box, np.random.default_rng(seed))
    results = dict(zip(versions, scanner.judge([Task(Page.of(each)) for each in versions.values()]), strict=True))
    written, inside = results["as_written"], np.zeros(rgb.shape[:2], bool)
    for box in (*(word.box for word in page.words), *page.other):
        inside[box.slices] = True
    return PageOutcome(
        page,
        {kind: result.verdict == "mixed_line" for kind, result in results.items()},
        {kind: result.score for kind, result in results.items()},
        [_ink_of(word, rgb, written) for word in page.words],
        [_is_outside(region.box, rgb, inside) for region in written.regions],
    )


def _pooled(lists: Sequence[Sequence[bool]]) -> dict:
    values = np.array([value for own in lists for value in own], float)
    units = np.repeat(np.arange(len(lists)), [len(own) for own in lists])
    return {**mean_with_interval(values, units), "count": len(values)} if len(values) else {}


def refitted(outcomes: Sequence[PageOutcome]) -> list[PageOutcome]:
    """Each page at the lowest threshold that flags at most `ALARM_RATE` of the single-ink pages in other pens."""
    judged = []
    for each in outcomes:
        others = (other.scores.get("single_ink") for other in outcomes if not other.page.pens & each.page.pens)
        clean = sorted((score for score in others if score is not None), reverse=True)
        threshold = clean[int(ALARM_RATE * len(clean))] if clean else 0
        flagged = {kind: score is not None and score > threshold for kind, score in each.scores.items()}
        judged.append(replace(each, flagged=flagged))
    return judged


def summary(outcomes: Sequence[PageOutcome]) -> dict[str, dict]:
    flagged = {kind: [o.flagged[kind] for o in outcomes if kind in o.flagged] for kind in KINDS}
    figures = {
        **{f"mixed_line, {kind}": wilson(sum(own), len(own)) for kind, own in flagged.items() if own},
        "words found": _pooled([[ink is not None for ink in each.inks] for each in outcomes]),
        "regions outside all boxes": _pooled([each.outside for each in outcomes]),
        "pairs grouped rightly": _pooled([each.pairs() for each in outcomes]),
        "pairs with an added digit": _pooled([each.pairs(digits=True) for each in outcomes]),
    }
    return {name: figure for name, figure in figures.items() if figure}


def _finders(pages: Sequence[LabelledPage], usual: str, config: RunConfig, folder: Path) -> list[Path | str]:
    """For each page. They see only the commonest paper, so on the others both the pens and the form are new."""
    halves = _pen_halves(pages)
    training = [
        [p for p, half in zip(pages, halves, strict=True) if half != own and p.paper == usual] for own in (0, 1)
    ]
    calls = [(own, config, folder, f"finder{n}") for n, own in enumerate(training)]
    finders = in_parallel(fit_finder, calls, config, "finders")
    return [finders[half] for half in halves]


def evaluate(config: RunConfig, words: WordSet, folder: Path) -> dict:
    pages, job = load_pages(config), Job(words, config, folder)
    papers = [page.paper for page in pages]
    usual = max(sorted(set(papers)), key=papers.count)
    folds = make_folds(words, config.split)
    models = fit_models(job, folds)
    finders = [config.pages.finder] * len(pages) if config.pages.finder else _finders(pages, usual, config, folder)
    tested = [
        (page, models[own[0]], finder)
        for page, finder in zip(pages, finders, strict=True)
        if (own := [at for at, fold in enumerate(folds) if page.pens <= set(fold.held_out)])
    ]
    outcomes = on_cores(judge_page, tested, config, "pages")
    parts = {"all pages": outcomes, "threshold from other pens": refitted(outcomes)}
    if not config.pages.finder:
        rows = np.flatnonzero((words.paper[words.pairs[:, 0]] == usual) | ~words.pair_is_labelled)
        (model,) = fit_models(job, [Fold("one-paper", 0, (), rows, rows[:0], rows[:0])])
        others = [(page, model, finder, False) for page, _, finder in tested if page.paper != usual]
        parts["other papers"] = on_cores(judge_page, others, config, "other papers")
    results = {name: summary(own) for name, own in parts.items() if own}
    table = [
        {"figure, %": figure}
        | {
            name: percent(own[figure]["value"], own[figure]["interval"]) if figure in own else "-"
            for name, own in results.items()
        }
        for figure in results["all pages"]
    ]
    write_table(folder, "pages", table)
    write_table(
        folder,
        "scores",
        [{"page": each.page.path.name, **{kind: each.scores.get(kind) for kind in KINDS}} for each in outcomes],
    )
    write_pairs(folder / "pairs.csv", scored := score_folds(words, folds, models))
    return {**results, "word pairs": scored.summary()}

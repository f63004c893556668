"""Whole pages from other scanners and phones, each judged by weights and a decision that saw none of its collection."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from inkml.data.collections import CollectionPage, LiftedWord, lift_words, read_collections, with_word
from inkml.data.finder_labels import handwriting_mask
from inkml.data.sources import Labelled, given_path
from inkml.data.splits import Split, make_folds
from inkml.data.word_set import WordSet
from inkml.evaluation.config import RunConfig
from inkml.evaluation.metrics import mean_with_interval, wilson
from inkml.evaluation.outputs import percent, write_table
from inkml.models.pair_model import PairModel
from inkml.records import Box, PageResult
from inkml.scanner.predictor import Scanner
from inkml.settings import SettingsError
from inkml.training.loop import Job, in_parallel, on_cores
from inkml.training.recipes import fit_models

WORDS_A_PAGE = 6
BLUE, BLACK = 0.1, 0.04  # `LiftedWord.blueness`
FOUND_SHARE = 0.5
LEVELS = (-1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
OWN_WORD, OTHER_PEN, BLACK_WORD = "own word moved", "word from another page", "black word among blue"


@dataclass(frozen=True)
class Outcome:
    collection: str
    page: str
    kind: str
    verdict: str
    score: float | None
    score_between_lines: float | None
    examined: float | None = None  # of the handwriting that a plain threshold finds
    lost_in: str | None = None  # the stage that missed an addition; "" if it was found

    @property
    def has_two_inks(self) -> bool:
        return self.verdict in ("mixed_line", "multiple_inks")


def evaluate(config: RunConfig, words: WordSet, folder: Path) -> dict:
    settings = config.collections
    root = given_path("collections.path", settings.path, "collections")
    pages = read_collections(root)
    names = list(dict.fromkeys(page.collection for page in pages))
    if unknown := {*settings.trained, *settings.finders} - set(names):
        raise SettingsError(f"{root / 'pages.csv'} has no collection {min(unknown)}; it has {', '.join(names)}")
    if not isinstance(config.data, Labelled) or config.data.pages or not settings.trained:
        raise SettingsError("experiment=collections needs labelled words, and its pages through collections.trained")
    folds = [
        (config, [p for p in pages if p.collection in set(settings.trained) - {out}], folder / out)
        for out in settings.trained
    ]
    models = dict(zip(settings.trained, in_parallel(_fit, folds, config, "folds"), strict=True))

    calls = []
    for name in names:
        fold = name if name in models else settings.trained[0]
        own = [page for page in pages if page.collection == name and page.inks != "several"]
        lifted = on_cores(_lift, [(page,) for page in own], config, f"words of {name}")
        count = min(WORDS_A_PAGE, -(-settings.additions // max(1, len(own))))
        calls += [
            (page, _plan(at, own, lifted, count), models[fold], settings.finders.get(fold, "default"))
            for at, page in enumerate(own)
        ]
    outcomes = [each for own in on_cores(_judge, calls, config, "pages") for each in own]
    write_table(folder, "scores", [asdict(each) for each in outcomes])
    fresh = [each for each in outcomes if not re.search(settings.development or "$^", f"{each.collection}/{each.page}")]
    results = {"collections": _by_collection(outcomes), "not_development": _by_collection(fresh)}
    for name, figures in results.items():
        write_table(folder, name, _table(figures))
    recalls = [model.decision.recall for model in models.values() if model.decision]
    return {**results, "validation": {"page_recall": float(np.mean(recalls))} if recalls else {}}


def _fit(config: RunConfig, pages: Sequence[CollectionPage], folder: Path) -> PairModel:
    words = config.data.model_copy(update={"pages": tuple(str(page.path) for page in pages)}).load()
    (model,) = fit_models(Job(words, config, folder), make_folds(words, Split(validation="none")))
    if model.decision is None:
        raise SettingsError("no decision could be fitted, and the shipped one has seen these collections")
    return model


def _rng(page: CollectionPage) -> np.random.Generator:
    return np.random.default_rng(list(page.path.name.encode()))


def _lift(page: CollectionPage) -> list[LiftedWord]:
    return lift_words(page.read(), WORDS_A_PAGE, _rng(page)) if page.inks == "one" else []


Plan = list[tuple[str, LiftedWord, LiftedWord]]


def _plan(at: int, pages: Sequence[CollectionPage], lifted: Sequence[list[LiftedWord]], count: int) -> Plan:
    """What to put where. Donors come from the same collection, or the capture would give the answer away."""
    own, rng = lifted[at], _rng(pages[at])
    if not own:
        return []
    others = [words for page, words in zip(pages, lifted, strict=True) if words and page.pen != pages[at].pen]
    black = [words for words in others if _blueness(words) < BLACK] if _blueness(own) > BLUE else []
    plan = [(OWN_WORD, own[0], min(own[1:] or own, key=lambda word: np.hypot(*np.subtract(word.box, own[0].box)[:2])))]
    for kind, donors in ((OTHER_PEN, others), (BLACK_WORD, black)):
        for number in range(count if donors else 0):
            place, words = own[number % len(own)], donors[rng.integers(len(donors))]
            plan.append((kind, place, min(words, key=lambda word: abs(word.strokes.shape[1] - place.strokes.shape[1]))))
    return plan


def _blueness(words: Sequence[LiftedWord]) -> float:
    return float(np.median([word.blueness for word in words]))


def _judge(page: CollectionPage, plan: Plan, model: PairModel, finder: str) -> list[Outcome]:
    scanner, rgb, rng = Scanner(model, {"finder": finder}, "cpu"), page.read(), _rng(page)

    def outcome(kind: str, result: PageResult, **more: float | str | None) -> Outcome:
        scores = result.score, result.score_between_lines
        return Outcome(page.collection, page.path.name, kind, result.verdict, *scores, **more)  # type: ignore[arg-type]

    (result,) = scanner([rgb])
    examined = _share_with_ink(result, handwriting_mask(rgb)) if page.inks == "one" else None
    outcomes = [outcome("as scanned", result, examined=examined)]
    for kind, place, donor in plan:
        altered, box = with_word(rgb, place, donor, rng)
        (result,) = scanner([altered])
        outcomes.append(outcome(kind, result, lost_in=None if kind == OWN_WORD else _lost_in(result, box, donor)))
    return outcomes


def _share_with_ink(result: PageResult, mask: np.ndarray, box: Box | None = None) -> float:
    """The mask is coarser than a scan's own strokes, so a pixel counts if one within two has an ink."""
    if result.ink_map is None or not mask.any():
        return 0.0
    from scipy.ndimage import maximum_filter

    return float(maximum_filter((result.ink_map[box.slices] if box else result.ink_map) >= 0, 5)[mask].mean())


def _area(box: Box) -> int:
    return (box.x1 - box.x0) * (box.y1 - box.y0)


def _lost_in(result: PageResult, box: Box, donor: LiftedWord) -> str:
    """An addition is found if the page is `mixed_line`, and it was given another ink than most of its line."""

    def overlap(other: Box) -> int:
        return int((np.minimum(other[2:], box[2:]) - np.maximum(other[:2], box[:2])).clip(0).prod())

    if result.score is None:
        return "not judged"
    light = donor.transmission[: box.y1 - box.y0, : box.x1 - box.x0].mean(-1)
    if _share_with_ink(result, strokes := light < (1 + light.min()) / 2, box) < FOUND_SHARE:
        return "finding"
    assert result.ink_map is not None
    region = max(result.regions, key=lambda each: overlap(each.box))
    beside, inks = [each for each in result.regions if each.line == region.line], result.ink_map[box.slices][strokes]
    rest = np.bincount(
        [each.ink or 0 for each in beside],
        [(each.ink is not None) * (_area(each.box) - overlap(each.box)) for each in beside],
    )
    if result.verdict == "mixed_line" and rest.argmax() != np.bincount(inks[inks >= 0], minlength=1).argmax():
        return ""
    is_joined = len(beside) == 1 or overlap(region.box) < FOUND_SHARE * _area(region.box)
    return "joining" if is_joined else "decision" if (region.score or 0) > LEVELS[0] else "evidence"


def _by_collection(outcomes: Sequence[Outcome]) -> dict[str, dict]:
    names = dict.fromkeys(each.collection for each in outcomes)
    return {name: _figures([each for each in outcomes if each.collection == name]) for name in names}


def _figures(outcomes: Sequence[Outcome]) -> dict:
    kinds = {kind: [o for o in outcomes if o.kind == kind] for kind in ("as scanned", OWN_WORD, OTHER_PEN, BLACK_WORD)}
    plain = kinds["as scanned"]
    figures: dict = {
        "judged": wilson(sum(each.score is not None for each in plain), len(plain)),
        "two inks": wilson(sum(each.has_two_inks for each in plain), len(plain)),
    }
    if own := kinds[OWN_WORD]:
        figures[f"two inks, {OWN_WORD}"] = wilson(sum(each.has_two_inks for each in own), len(own))
    for kind in (OTHER_PEN, BLACK_WORD):
        if own := kinds[kind]:
            found = mean_with_interval(np.array([not each.lost_in for each in own]), np.array([o.page for o in own]))
            lost = Counter(each.lost_in for each in own if each.lost_in)
            figures[f"{kind} found"] = {**found, "count": len(own), "lost_in": dict(lost)}
    if shares := [each.examined for each in plain if each.examined is not None]:
        figures["examined"] = mean_with_interval(np.array(shares), np.arange(len(shares)))
    figures["one-pen pages above a score"] = {
        level: sum(each.score is not None and each.score > level for each in plain) / len(plain) for level in LEVELS
    }
    return figures


def _table(results: dict[str, dict]) -> list[dict]:
    columns = dict.fromkeys(name for own in results.values() for name, figure in own.items() if "value" in figure)
    return [
        {"collection": name, "pages": own["judged"]["count"]}
        | {f"{c}, %": percent(own[c]["value"], own[c]["interval"]) if c in own else "-" for c in columns}
        for name, own in results.items()
    ]

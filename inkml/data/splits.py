"""Which pairs train, validate and test."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from inkml.data.word_set import WordSet, natural
from inkml.settings import Group, SettingsError

PARTS = 10
PAGE_PARTS = 5


class Split(Group):
    kind: Literal["all", "random_pairs", "pen_pair", "unseen_pens", "unseen_writers"] = "all"
    k: PositiveInt = 2
    max_folds: PositiveInt = 64
    folds: tuple[str, ...] | None = None
    held_out: tuple[tuple[str, ...], ...] | None = None  # each fold's pens or writers, in place of every k of them
    # auto: documents, except in a lone evaluation, where nothing is chosen and so every pair can train
    validation: Literal["auto", "none", "pairs", "documents", "pens"] = "auto"
    inner_folds: int = Field(default=1, ge=1, le=PARTS)
    seed: int = 0


@dataclass(frozen=True)
class Fold:
    """Disjoint rows of `WordSet.pairs`. Folds that differ only in their validation part share a name."""

    name: str
    inner: int
    held_out: tuple[str, ...]
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def make_folds(words: WordSet, split: Split) -> list[Fold]:
    """Beside labelled words, unlabelled pages only train. Alone, they are held out by the couple."""
    if words.labelled.any() and not words.labelled.all():
        pages = np.flatnonzero(~words.pair_is_labelled)
        folds = make_folds(words.take(words.labelled), split)
        return [replace(fold, train=np.append(fold.train, pages)) for fold in folds]
    outer = _outer_folds(words, split)
    if split.folds is not None:
        if unknown := set(split.folds) - outer.keys():
            raise SettingsError(f"split.folds: no fold {min(unknown)}; there are {', '.join(outer)}")
        outer = {name: outer[name] for name in split.folds}
    folds = [
        Fold(name, inner, held_out, *_set_aside(words, np.flatnonzero(rest), split, inner), np.flatnonzero(test))
        for name, (held_out, rest, test) in outer.items()
        for inner in range(split.inner_folds)
    ]
    if not folds:
        raise SettingsError(f"split={split.kind} with k={split.k} leaves no pair to test")
    for fold in folds:
        if len(set(words.different[fold.train])) < 2:
            raise SettingsError(
                f"fold {fold.name} has no same-pen or no different-pen pair left to train on; "
                "add pens or pages, lower split.k or set split.validation=none"
            )
    return folds


def _outer_folds(words: WordSet, split: Split) -> dict[str, tuple[tuple[str, ...], np.ndarray, np.ndarray]]:
    """By name: what is held out, a mask of the pairs left for training, and a mask of the test pairs."""
    rng = np.random.default_rng(split.seed)
    everything = np.ones(len(words.pairs), bool)
    if split.kind == "all":
        return {"all": ((), everything, ~everything)}
    if not words.labelled.any():
        part = _couple_order(words, np.arange(len(words.pairs)), rng) % PAGE_PARTS
        return {f"pages{n}": ((), part != n, part == n) for n in np.unique(part)[: split.max_folds]}
    if split.kind == "random_pairs":
        part = rng.permutation(len(words.pairs)) % PARTS
        return {f"part{n}": ((), part != n, part == n) for n in range(min(PARTS, split.max_folds))}
    labels = words.writer if split.kind == "unseen_writers" else words.pen
    if (labels == "").any():
        raise SettingsError("split=unseen_writers needs a writer for every word")
    present = [frozenset(labels[group].tolist()) for group in words.groups]
    folds: dict[str, tuple[tuple[str, ...], np.ndarray, np.ndarray]] = {}
    for held_out in split.held_out or _choose(present, split.k, split.max_folds, rng):
        touched = np.array([not own.isdisjoint(held_out) for own in present])[words.pair_group]
        inside = np.array([own.issubset(held_out) for own in present])[words.pair_group]
        # One pen alone makes no different-pen pair, so it is tested against the pens beside it.
        test = inside if split.k > 1 else np.asarray(np.isin(labels, held_out)[words.pairs].any(1))
        rest = ~(inside | test) if split.kind == "pen_pair" and split.k > 1 else ~touched
        if test.any():
            folds["-".join(held_out)] = (held_out, rest, test)
    return folds


def _couple_order(words: WordSet, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each pair, its couple's place in a shuffle. A page that found no partner goes with the last couple."""
    assert words.couple is not None
    couples, couple = np.unique(words.couple[words.pairs[rows, 0]], return_inverse=True)
    whole = np.bincount(couple, words.different[rows]) > 0
    order = np.full(len(couples), max(0, whole.sum() - 1))
    order[whole] = rng.permutation(whole.sum())
    return order[couple]


def _choose(present: list[frozenset[str]], k: int, most: int, rng: np.random.Generator) -> list[tuple[str, ...]]:
    """Up to ``most`` sets of ``k`` labels that make a pair to test."""
    names = sorted(frozenset().union(*present), key=natural)
    if k >= len(names):
        raise SettingsError(f"split.k={k} leaves nothing to train on: there are {len(names)} to choose from")
    cores = {frozenset([name]) for name in names} if k == 1 else {own for own in present if 1 < len(own) <= k}
    cores = cores or {own for own in present if len(own) <= k}
    chosen = set()
    for core in sorted(cores, key=sorted):
        missing = k - len(core)
        others = [name for name in names if name not in core] if missing else []
        few = math.comb(len(others), missing) <= most
        extras = combinations(others, missing) if few else (rng.permutation(others)[:missing] for _ in range(most))
        chosen |= {tuple(sorted([*core, *map(str, extra)], key=natural)) for extra in extras}
    ordered = sorted(chosen, key=lambda held_out: list(map(natural, held_out)))
    return [ordered[at] for at in np.sort(rng.permutation(len(ordered))[:most])]


def _set_aside(words: WordSet, rows: np.ndarray, split: Split, inner: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation rows."""
    rng = np.random.default_rng([split.seed, len(rows)])
    if split.validation == "none" or not len(rows):
        return rows, rows[:0]
    if not words.labelled.any():
        order = _couple_order(words, rows, rng)
        aside = order % PARTS == inner
        return (rows[~aside], rows[aside]) if words.different[rows[~aside]].any() else (rows, rows[:0])
    groups, group = np.unique(words.pair_group[rows], return_inverse=True)
    if split.validation == "pens":
        present = [frozenset(words.pen[words.groups[at]].tolist()) for at in groups]
        choices = _choose(present, 2, 10 * PARTS, rng)
        held_out = choices[rng.permutation(len(choices))[inner % len(choices)]]
        touched = np.array([not own.isdisjoint(held_out) for own in present])[group]
        return rows[~touched], rows[np.array([own.issubset(held_out) for own in present])[group]]
    part = rng.permutation(len(rows)) if split.validation == "pairs" else rng.permutation(len(groups))[group]
    return rows[part % PARTS != inner], rows[part % PARTS == inner]

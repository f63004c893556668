"""The experiments of Luo et al. (2015), with each source of cubes reported apart."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from inkml.cubes.windows import inks_in
from inkml.data import cube_set
from inkml.data.cube_set import LabelledCube, Note
from inkml.data.sources import given_path
from inkml.data.word_set import natural
from inkml.evaluation import luo_figures
from inkml.evaluation.config import RunConfig
from inkml.evaluation.metrics import interval
from inkml.evaluation.outputs import percent, write_table
from inkml.evaluation.window_methods import METHODS, Case, Rule, fit_rules, pixel_accuracy, pixel_labels
from inkml.ops.devices import resolve_device
from inkml.settings import SettingsError

SHARES = (0.02, 0.05, 0.1, 0.2, 0.35)
PLACEMENTS = 10


@dataclass(frozen=True)
class Source:
    name: str
    cubes: list[LabelledCube]
    #: Tested with the rules of `cubes`, and never fitted on: the second ink at each share of the line.
    by_share: dict[float, list[LabelledCube]] = field(default_factory=dict)
    #: With a single cube there is nothing to hold out, so its figures flatter the fitted methods.
    fitted_on_itself: bool = False

    def digest(self) -> str:
        digest = hashlib.sha256()
        for cube in self.cubes:
            digest.update(cube.pixels.spectra.half().numpy().tobytes() + cube.inks.numpy().tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Outcome:
    """One method on one cube."""

    method: str
    pair: str
    group: str
    windows: int
    right: int
    pixels: float | None


def load_sources(config: RunConfig) -> list[Source]:
    cubes = config.cubes
    sources: list[Source] = []
    for name in cubes.sources:
        if name == "real":
            sources += _real_sources(given_path("cubes.real", cubes.real, "uwa/Blue_1_1-2.mat"))
        elif name == "cheques":
            sources.append(Source(name, list(cube_set.lines_from_words(config.data.load()))))
        elif name == "masks":
            sources.append(Source(name, cube_set.load_cube_table(given_path("cubes.masks", cubes.masks))))
        elif name == "notes":
            sources.append(_spliced(name, cube_set.load_note_table(given_path("cubes.notes", cubes.notes))))
        else:
            sources.append(_spliced(name, cube_set.simulated_notes(cubes.seed, cubes.writers)))
    return sources


def _real_sources(path: Path) -> Iterator[Source]:
    cube, rng = cube_set.read_labelled(path, path, "real", "real"), np.random.default_rng(1)
    moved = {
        share: [replace(cube_set.move_strokes(cube, n % 2, share, rng), group=str(n)) for n in range(2 * PLACEMENTS)]
        for share in SHARES
    }
    yield Source("real", [cube], moved, fitted_on_itself=True)
    for count in (28, 24, 16):
        fewer = replace(cube, pixels=replace(cube.pixels, spectra=cube.pixels.spectra[:, :count]))
        yield Source(f"real, first {count} bands", [fewer], fitted_on_itself=True)


def _spliced(name: str, notes: list[Note]) -> Source:
    cubes = list(cube_set.spliced(notes))
    if not cubes:
        raise SettingsError(f"cubes.{name}: no writer has notes in two pens of one colour")
    first_writer = [note for note in notes if note.writer == cubes[0].group]
    return Source(name, cubes, {share: list(cube_set.spliced(first_writer, share)) for share in SHARES})


def _rules_by_group(source: Source, cases: Sequence[Case]) -> Callable[[LabelledCube], dict[str, Rule]]:
    """Two-fold cross-validation by group. As in the paper, an ink pair gets its own thresholds and bands,
    provided that every pair occurs in both halves; otherwise all pairs share them.
    """
    if source.fitted_on_itself:
        rules = fit_rules(cases)
        return lambda _: rules
    groups = np.random.default_rng(0).permutation(sorted({case.cube.group for case in cases})).tolist()
    if len(groups) < 2:
        raise SettingsError(f"cubes.{source.name}: needs two groups or writers, to fit on one and test on the other")
    half = {group: number % 2 for number, group in enumerate(groups)}
    kinds = {(case.cube.pair, half[case.cube.group]) for case in cases}
    by_pair = len(kinds) == 2 * len({pair for pair, _ in kinds})

    def key(cube: LabelledCube) -> tuple[str, int]:
        return cube.pair if by_pair else "", half[cube.group]

    fitted = {
        (pair, side): fit_rules([case for case in cases if key(case.cube) == (pair, 1 - side)])
        for pair, side in tqdm(sorted({key(case.cube) for case in cases}), source.name, disable=None)
    }
    return lambda cube: fitted[key(cube)]


def _outcomes(case: Case, rules: dict[str, Rule]) -> Iterator[Outcome]:
    truth, labels = case.truth(), pixel_labels(case)
    for method in METHODS:
        two = (inks_in(case.ranges(), labels[method]) > 1).numpy() if method in labels else rules[method](case)
        pixels = pixel_accuracy(labels[method], case.cube.inks) if method in labels else None
        yield Outcome(method, case.cube.pair, case.cube.group, len(truth), int((two == truth).sum()), pixels)


def _summary(outcomes: Sequence[Outcome]) -> dict:
    """Eq. 8, with an interval over notes or cheques."""
    right, windows = np.array([(each.right, each.windows) for each in outcomes]).T
    # Notes of one pair and writer are one sheet; the lines of a cheque share both too.
    units = np.array([f"{each.pair}/{each.group}" for each in outcomes])
    pixels = [each.pixels for each in outcomes if each.pixels is not None]
    return {
        "accuracy": float(right.sum() / windows.sum()),
        "interval": interval(lambda rows: right[rows].sum() / windows[rows].sum(), units),
        "pixel_accuracy": float(np.mean(pixels)) if pixels else None,
    }


def _by_method(outcomes: Sequence[Outcome]) -> dict[str, dict]:
    return {method: _summary([each for each in outcomes if each.method == method]) for method in METHODS}


def evaluate(config: RunConfig, sources: list[Source], folder: Path) -> dict:
    device, results = resolve_device(config.device.kind), {}
    for source in sources:
        settings = config.cubes
        if source.name == "cheques":
            settings = settings.model_copy(
                update={"window": settings.window.model_copy(update={"stride": settings.cheque_stride})}
            )
        cases = [Case(cube, settings, device) for cube in source.cubes]
        rules_for = _rules_by_group(source, cases)
        outcomes = [each for case in cases for each in _outcomes(case, rules_for(case.cube))]
        pairs = sorted({each.pair for each in outcomes}, key=lambda pair: list(map(natural, pair.split("-"))))
        results[source.name] = found = {
            "cubes": len(cases),
            "fitted_on_itself": source.fitted_on_itself,
            "methods": _by_method(outcomes),
            "pairs": {pair: _by_method([each for each in outcomes if each.pair == pair]) for pair in pairs},
            "shares": {
                str(share): _by_method(
                    [each for cube in cubes for each in _outcomes(Case(cube, settings, device), rules_for(cube))]
                )
                for share, cubes in source.by_share.items()
            },
        }
        if "," not in source.name:
            shown = next((case for case in cases if case.truth().any()), cases[0])
            luo_figures.draw_curves(shown, rules_for(shown.cube), folder / f"{source.name}_curves.png")
            luo_figures.draw_source(found, folder, source.name)
        for part, label in (("pairs", "ink pair"), ("shares", "share of the second ink")):
            if len(found[part]) > 1:  # type: ignore[arg-type]
                write_table(folder, f"{source.name}_{part}", _rows(label, found[part]))  # type: ignore[arg-type]
    write_table(folder, "methods", _rows("source", {name: found["methods"] for name, found in results.items()}))  # type: ignore[misc]
    return {"sources": results}


def _rows(label: str, table: dict[str, dict[str, dict]]) -> list[dict[str, str]]:
    return [
        {label: name, **{method: percent(each["accuracy"], each["interval"]) for method, each in methods.items()}}
        for name, methods in table.items()
    ]

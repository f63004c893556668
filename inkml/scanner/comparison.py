"""Two pieces of writing to a comparison."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from inkml.cubes import comparison as cubes
from inkml.features.measure import measure
from inkml.features.word import Word
from inkml.io.documents import blaming
from inkml.io.page import Page
from inkml.models.ink_encoder import mean_colour
from inkml.models.pair_model import LN_10, Descriptions, PairModel
from inkml.records import Box, CannotJudge, Comparison, InputError
from inkml.scanner.predictor import Scanner
from inkml.scans.capture import MIN_INK_PIXELS, check_capture
from inkml.scans.checks import check_strokes, check_two_words

COLOUR_REACH = 0.25  # how far from a calibration pen's colour the calibration is trusted


@dataclass(frozen=True)
class Sample:
    """A page, or the part of it inside a box or under a mask."""

    name: str
    page: Page
    box: Box | None = None
    mask: np.ndarray | None = None

    @property
    def extent(self) -> Box:
        return self.box or Box(0, 0, self.page.pixels.shape[1], self.page.pixels.shape[0])


@torch.no_grad()
def compare_samples(a: Sample, b: Sample, scanner: Scanner) -> Comparison:
    for sample in (a, b):
        with blaming(sample.name):
            sample.page.check_box(sample.extent)
            if sample.mask is not None and not sample.page.is_cube:
                raise InputError("a mask applies to a cube; give a scan a box")
            if sample.mask is not None and sample.mask.shape != sample.page.pixels.shape[:2]:
                raise InputError(
                    f"the mask is {list(sample.mask.shape)}, but the cube is {list(sample.page.pixels.shape[:2])}"
                )
    if a.page.is_cube != b.page.is_cube:
        raise InputError(f"{a.name} and {b.name}: one is a scan and the other a cube")
    try:
        with torch.autocast(scanner.device.type, enabled=False):
            comparison = _compare_cubes(a, b, scanner) if a.page.is_cube else _compare_scans(a, b, scanner)
    except CannotJudge as reason:
        comparison = Comparison(reason.verdict, reason=str(reason))
    return replace(comparison, model=scanner.identity)


def _decide(score: float, log10_lr: float | None = None, reason: str | None = None) -> Comparison:
    verdict = "differentiated" if score > 0 else "not_differentiated"
    return Comparison(verdict, None if log10_lr is None else round(log10_lr, 4), round(score, 4), reason)  # type: ignore[arg-type]


def _compare_scans(a: Sample, b: Sample, scanner: Scanner) -> Comparison:
    model = scanner.model
    words = [Word.of(each.page.rgb(each.extent), scanner.device) for each in (a, b)]
    for word in words:
        check_capture(word.pixels)
    measured = measure(words)
    check_strokes(ink := measured.ink.cpu().numpy(), measured.width.cpu().numpy())
    check_two_words(int((ink >= MIN_INK_PIXELS).sum()))
    # A fixed order makes the answer the same to the last digit either way round.
    words.sort(key=lambda word: (word.pixels.shape, float(word.pixels.sum(dtype=float))))
    described, pairs = model.describe_pairs(words, torch.tensor([[0, 1]]))
    log_lr = model.log_lr(described, pairs)
    reason = _outside_calibration(model, described)
    return _decide(float(log_lr) / LN_10, None if reason else float(model.bounded(log_lr)) / LN_10, reason)


def _outside_calibration(model: PairModel, words: Descriptions) -> str | None:
    calibration = model.calibration
    if calibration.max_log10_lr is None:
        return "no likelihood ratio: this model is not calibrated on unseen pens"
    if words.pixels.min() < 0.5 * calibration.min_pixels:
        return "no likelihood ratio: there is much less ink than in any calibration word"
    if calibration.colours:
        gaps = torch.cdist(mean_colour(words).cpu(), torch.tensor(calibration.colours))
        if gaps.amin(1).max() > COLOUR_REACH:
            return "no likelihood ratio: the ink's colour is unlike that of any calibration pen"
    return None


def _compare_cubes(a: Sample, b: Sample, scanner: Scanner) -> Comparison:
    samples = []
    for each in (a, b):
        with blaming(each.name):
            cube = scanner.referenced(each.page)
            samples.append(cubes.read_sample(cube, each.extent, each.mask, scanner.settings.cube, scanner.device))
    score, spectra, bands = cubes.compare(*samples, names=f"{a.name} and {b.name}")
    return replace(_decide(score, reason="no likelihood ratio: cubes are not calibrated"), spectra=spectra, bands=bands)

"""Luo et al.'s decision: two inks wherever a window's score passes its threshold."""

import torch
from torch import Tensor
from torch.nn import functional

from inkml import ops
from inkml.cubes.spectra import InkPixels
from inkml.cubes.windows import SCORES_OF, Line, Ranges, over_threshold, score_windows
from inkml.records import Scores
from inkml.settings import LuoMethod, Settings

LINE_SAMPLE = 250


def judge_windows(
    ink: InkPixels, lines: list[Line], scores: list[dict[str, Tensor]], method: LuoMethod, settings: Settings
) -> tuple[Tensor, list[Tensor], Scores]:
    """Each pixel's ink, each line's number of inks by window, and the page's decision."""
    ratios = [over_threshold(each, method, settings.cube.thresholds) for each in scores]
    within = torch.cat(ratios)
    samples = [line.pixels[torch.linspace(0, len(line.pixels) - 1, LINE_SAMPLE).long().unique()] for line in lines]
    between = _between_lines(ink, samples, method, settings)
    decision = Scores.of(*(float(each.max().log10()) for each in (within, between)))

    labels = torch.zeros_like(ink.x)
    if max(decision) > 0:
        # The inks are taken from the windows that hold both; over the whole page k-means favours equal shares.
        if decision.score > 0:
            number = int(torch.stack([each.max() for each in ratios]).argmax())
            ranges, flagged = lines[number].ranges, ratios[number] > 1
            place = torch.arange(len(lines[number].pixels), device=flagged.device)
            covered = torch.searchsorted(ranges.starts[flagged], place, right=True) > torch.searchsorted(
                ranges.stops[flagged], place, right=True
            )
            clearest = lines[number].pixels[covered]
        else:
            clearest = torch.cat(samples[int(between.argmax()) :][:2])
        points = functional.normalize(ink.spectra, dim=1)
        centres = ops.kmeans(points[clearest]).centres
        labels = (points[:, None] - centres).square().sum(-1).argmin(1)
    counts = [
        (line.ranges.stops > line.ranges.starts).long() + (ratio > 1) for line, ratio in zip(lines, ratios, strict=True)
    ]
    return labels, counts, decision


def _between_lines(ink: InkPixels, samples: list[Tensor], method: LuoMethod, settings: Settings) -> Tensor:
    """The paper looks only inside lines. Here a sample of each line and the next counts as one more window."""
    if len(samples) < 2:
        return torch.zeros(1)
    bounds = functional.pad(torch.tensor([len(sample) for sample in samples]).cumsum(0), (1, 0))
    method = "schwarz" if method == "schwarz" else "p2p"
    ranges = Ranges(bounds[:-2], bounds[:-2], bounds[2:])
    scores = score_windows(ink.spectra[torch.cat(samples)], ranges, SCORES_OF[method], settings)
    return over_threshold(scores, method, settings.cube.thresholds)

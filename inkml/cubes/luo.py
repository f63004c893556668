"""Luo et al.'s decision: two inks wherever a window's score passes its threshold."""

import torch
from torch import Tensor
from torch.nn import functional

from inkml import ops
from inkml.cubes.grouping import InkGroups
from inkml.cubes.spectra import InkPixels
from inkml.cubes.windows import (
    SCORES_OF,
    Ranges,
    over_threshold,
    score_lines,
    score_windows,
    split_lines,
    window_records,
)
from inkml.ops.devices import upload
from inkml.records import Scores, Window
from inkml.settings import LuoMethod, Settings

LINE_SAMPLE = 250


def judge_windows(
    ink: InkPixels, line_of: Tensor, method: LuoMethod, settings: Settings, with_records: bool
) -> tuple[InkGroups, Scores, list[Window] | None]:
    """The inks, the page's scores and its windows. ``line_of`` numbers the lines from 0, with none empty."""
    lines = split_lines(ink, line_of, settings.window)
    names = ("schwarz", "p2p") if method == "schwarz" and with_records else SCORES_OF[method]
    scores = score_lines(ink, lines, names, settings)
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
            place = torch.arange(len(lines[number].pixels))
            covered = torch.searchsorted(ranges.starts[flagged], place, right=True) > torch.searchsorted(
                ranges.stops[flagged], place, right=True
            )
            clearest = lines[number].pixels[covered]
        else:
            clearest = torch.cat(samples[int(between.argmax()) :][:2])
        points = functional.normalize(ink.spectra, dim=1)
        centres = ops.kmeans(points.index_select(0, upload(clearest, points.device))).centres
        labels = torch.stack([(points - centre).square_().sum(1) for centre in centres]).argmin(0).cpu()
    ratio = 10 ** max(decision)
    groups = InkGroups(labels, ratio * (1 - torch.eye(2).double()), torch.full((len(ink),), min(1.0, ratio)))
    records = None
    if with_records:
        records = []
        for number, (line, own, over) in enumerate(zip(lines, scores, ratios, strict=True)):
            inks = (line.ranges.stops > line.ranges.starts).long() + (over > 1)
            records += window_records(ink, line, number, inks, own, settings.window)
    return groups.take(torch.ones_like(labels, dtype=torch.bool)), decision, records


def _between_lines(ink: InkPixels, samples: list[Tensor], method: LuoMethod, settings: Settings) -> Tensor:
    """The paper looks only inside lines. Here a sample of each line and the next counts as one more window."""
    if len(samples) < 2:
        return torch.zeros(1)
    bounds = functional.pad(torch.tensor([len(sample) for sample in samples]).cumsum(0), (1, 0))
    method = "schwarz" if method == "schwarz" else "p2p"
    ranges = Ranges(bounds[:-2], bounds[:-2], bounds[2:])
    scores = score_windows(ink.spectra_of(torch.cat(samples)), ranges, SCORES_OF[method], settings)
    return over_threshold(scores, method, settings.cube.thresholds)

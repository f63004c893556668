"""The decide step: from a cube's inks to the scores of its page, regions and fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inkml.cubes.grouping import InkGroups
from inkml.cubes.spectra import InkPixels
from inkml.records import NO_EVIDENCE, Box, FieldResult, Region, Scores, verdict_of
from inkml.writing.blobs import boxes_of
from inkml.writing.ink_groups import strongest

FEWEST_PIXELS = 60  # of a page or a field
FEWEST_IN_REGION = 12


def _score(ratio: Tensor) -> Tensor:
    return ratio.clamp(min=10**NO_EVIDENCE).log10()


@dataclass(frozen=True)
class InkedPage:
    ink: InkPixels
    groups: InkGroups
    word_of: Tensor  # [N]
    line_of: Tensor  # [N]

    @cached_property
    def evidence(self) -> np.ndarray:
        return _score(self.groups.evidence).numpy()

    def _amounts(self, part_of: Tensor, parts: int) -> np.ndarray:
        """``[parts, inks]`` pixels."""
        count = len(self.evidence)
        return (part_of * count + self.groups.labels).bincount(minlength=parts * count).view(parts, count).numpy()

    def _present(self, part_of: Tensor, parts: int) -> np.ndarray:
        """A few stray pixels do not put an ink into a line or a field."""
        return self._amounts(part_of, parts) >= max(FEWEST_IN_REGION, self.ink.stroke_width**2)

    def scores(self) -> Scores:
        lines, inks = self._present(self.line_of, int(self.line_of.max()) + 1).nonzero()
        within, between = strongest(self.evidence, inks, lines)
        near_miss = float(_score(self.groups.close_calls.max()))
        return Scores.of(max(within, near_miss), max(between, near_miss if self.line_of.any() else NO_EVIDENCE))

    def fields(self, field_of: Tensor, names: Sequence[str], threshold: float) -> tuple[Scores, list[FieldResult]]:
        """The page's scores, of which the first is the strongest evidence within or between fields, and each field."""
        present, sizes = self._present(field_of, len(names)), field_of.bincount(minlength=len(names)).numpy()
        # Writing that is too little to call clean can still be plainly in another ink.
        differs = ~np.eye(len(self.evidence), dtype=bool)
        results, page = [], Scores(NO_EVIDENCE, NO_EVIDENCE)
        for number, name in enumerate(names):
            own, others = present[number], np.delete(present, number, 0).any(0)
            near_miss = float(_score(self.groups.close_calls.where(field_of == number, 0).max()))
            within, between = scores = Scores.of(
                self.evidence[np.outer(own, own) & differs].max(initial=near_miss),
                self.evidence[np.outer(own, others) & differs].max(initial=near_miss if others.any() else NO_EVIDENCE),
            )
            if sizes[number] < FEWEST_PIXELS and max(scores) <= 0:
                results.append(FieldResult(name, "insufficient_ink", None))
            else:
                results.append(FieldResult(name, verdict_of(within, between, threshold), max(scores)))
            page = Scores(max(page.score, *scores), max(page.score_between_lines, between))
        return page, results

    def regions(self, boxes: Sequence[Box] | None, owners: np.ndarray | None) -> list[Region]:
        """A word is split where its ink changes. A given box stays whole unless its words differ in ink or line."""
        labels, count = self.groups.labels, len(self.evidence)
        main_ink = self._amounts(self.line_of, int(self.line_of.max()) + 1).argmax(1)
        codes = self.word_of * count + labels
        words, parts = (
            boxes_of(self.ink.x.numpy(), self.ink.y.numpy(), each.numpy()) for each in (self.word_of, codes)
        )
        sizes = self._amounts(self.word_of, len(words))
        lines = torch.zeros(len(words), dtype=torch.int64).index_put_((self.word_of,), self.line_of).numpy()
        calls = self.groups.close_calls
        measured = codes[calls > 0].bincount(minlength=sizes.size).view(sizes.shape).numpy()
        summed = codes.bincount(calls, sizes.size).view(sizes.shape).numpy()

        def region(box: Box, members: np.ndarray | list[int], ink: int | None = None) -> Region:
            amounts, line = sizes[members].sum(0), int(lines[members][sizes[members].sum(1).argmax()])
            ink = int(amounts.argmax()) if ink is None else ink
            if amounts[ink] < FEWEST_IN_REGION:
                return Region(box, line, None)
            beside = main_ink[line] if ink != main_ink[line] else 0  # a line's own ink is held against the page's
            call = summed[members, ink].sum() / measured[members, ink].sum() if measured[members, ink].any() else 0
            score = self.evidence[ink, beside] if ink != beside else _score(torch.tensor(float(call)))
            return Region(box, line, ink, round(float(score), 4))

        def regions_of(members: np.ndarray) -> list[Region]:
            found = []
            for word in members.tolist():
                inks = np.flatnonzero(sizes[word] >= FEWEST_IN_REGION).tolist()
                split = [region(parts[word * count + ink], [word], ink) for ink in inks]
                found += split if len(inks) > 1 else [region(words[word], [word])]
            return sorted(found, key=lambda each: (each.line, each.box))

        written = np.flatnonzero(sizes.any(1))
        if boxes is None or owners is None:
            return regions_of(written)
        regions = []
        for number, box in enumerate(boxes):
            members = written[owners[written] == number]
            if not len(members):
                nearest = np.abs(np.array(words)[written] - box).sum(1).argmin()
                regions.append(Region(box, int(lines[written[nearest]]), None))
                continue
            found = regions_of(members)
            several = (sizes[members].max(1) >= FEWEST_PIXELS).sum() > 1
            uniform = len({(each.line, each.ink) for each in found if each.ink is not None}) < 2
            regions += found if several and not uniform else [region(box, members)]
        return regions

"""Which regions of a page deserve a close look, and beside which others."""

from collections import Counter
from typing import NamedTuple

import cv2
import numpy as np

from inkml.records import Box, PageResult
from inkml.report.wording import listed

SECOND_INK_SHARE = 0.05  # of a region's ink pixels
NEIGHBOUR_LENGTH = 4  # times its height: about a word


class Crop(NamedTuple):
    region: int
    box: Box


class Closeup(NamedTuple):
    region: int
    crops: list[Crop]  # in reading order, the region's own among them
    on_its_line: bool  # whether another ink shares its line


def inks_in(result: PageResult, region: int) -> list[int]:
    """Its own ink first. A box that the user gave can hold more than one."""
    own = result.regions[region]
    if own.ink is None or result.ink_map is None or result.boxes is None:
        return [] if own.ink is None else [own.ink]
    inks = result.ink_map[own.box.slices].copy()
    x0, y0 = own.box[:2]
    for other in result.regions:
        if other.ink not in (None, own.ink):
            inks[Box(*(max(0, each) for each in np.subtract(other.box, (x0, y0, x0, y0)))).slices] = -1
    counts = np.bincount(inks[inks >= 0])
    return list(dict.fromkeys([own.ink, *np.flatnonzero(counts > SECOND_INK_SHARE * counts.sum()).tolist()]))


def differing(result: PageResult) -> list[Closeup]:
    """Each region that scores above 0 or holds another ink than the page's main one, the strongest evidence first."""
    found = [
        _closeup(result, at)
        for at in range(len(result.regions))
        if _is_positive(result, at) or any(inks_in(result, at))
    ]
    return sorted(
        found,
        key=lambda each: (not _is_positive(result, each.region), not each.on_its_line, -_strength(result, each.region)),
    )


def _is_positive(result: PageResult, region: int) -> bool:
    return result.regions[region].ink is not None and (result.regions[region].score or 0) > 0


def in_words(result: PageResult, closeups: list[Closeup]) -> str:
    """Names the regions that carry the finding, apart from those that were only given the same inks."""
    scoring = [each for each in closeups if _is_positive(result, each.region)]
    named = scoring or [each for each in closeups if each.on_its_line] or closeups
    others = "writing on the same line" if all(each.on_its_line for each in named) else "the page's other writing"
    split = {each.region for each in named if len(inks_in(result, each.region)) > 1}
    whole = {each.region for each in named} - split

    def sentence(regions: set[int], verb: str, rest: str) -> str:
        subject = f"Region{'s' * (len(regions) > 1)} {listed(at + 1 for at in sorted(regions))}"
        return f"{subject} {verb}{'s' * (len(regions) == 1)} {rest}. " if regions else ""

    weaker = {each.region for each in closeups} - split - whole
    return (
        sentence(split, "hold", "more than one ink")
        + sentence(whole, "differ", f"from {others}")
        + sentence(weaker, "look", "unlike the main ink too, but that adds nothing to the score")
    )


def closest_call(result: PageResult) -> Closeup | None:
    """On a page with one ink, the region that came nearest to differing."""
    judged = [at for at, region in enumerate(result.regions) if region.ink is not None]
    if len(judged) < 2 or (result.pair_evidence is None and result.regions[judged[0]].score is None):
        return None
    # A region that is most of the writing is the main ink, whatever its score.
    lengths = {at: result.regions[at].box.x1 - result.regions[at].box.x0 for at in judged}
    whole = sum(lengths.values())
    judged = [at for at in judged if 2 * lengths[at] <= whole]
    return _closeup(result, max(judged, key=lambda at: _strength(result, at)))


def _strength(result: PageResult, region: int) -> float:
    if (score := result.regions[region].score) is not None:
        return score
    row = np.empty(0) if result.pair_evidence is None else np.delete(result.pair_evidence[region], region)
    return float(np.nanmean(row)) if np.isfinite(row).any() else 0.0


def _closeup(result: PageResult, region: int) -> Closeup:
    """Beside the nearest writing in another ink: up to two regions of its own line, or else one from anywhere."""
    assert result.picture is not None
    own, regions = result.regions[region], result.regions
    judged = [at for at, each in enumerate(regions) if each.ink is not None and at != region]
    others = [at for at in judged if regions[at].ink != own.ink] or judged
    others.sort(key=lambda at: (_gap(own.box, regions[at].box), at))
    on_line = [at for at in others if regions[at].line == own.line]
    boxes = {region: own.box} | {at: _near_end(regions[at].box, own.box) for at in on_line[:2] or others[:1]}
    crops = [Crop(at, with_margin(box, result.picture.shape)) for at, box in boxes.items()]
    mixed = any(regions[at].ink != own.ink for at in on_line) or len(inks_in(result, region)) > 1
    return Closeup(region, sorted(crops, key=lambda crop: crop.box) if on_line else crops, mixed)


def with_margin(box: Box, shape: tuple[int, ...]) -> Box:
    return box.grown(max(2, min(box.x1 - box.x0, box.y1 - box.y0) // 10), shape)


def _gap(a: Box, b: Box) -> float:
    return float(np.hypot(max(a.x0 - b.x1, b.x0 - a.x1, 0), max(a.y0 - b.y1, b.y0 - a.y1, 0)))


def _near_end(box: Box, to: Box) -> Box:
    length = NEIGHBOUR_LENGTH * (box.y1 - box.y0)
    x0 = max(box.x0, min((to.x0 + to.x1 - length) // 2, box.x1 - length))
    return box._replace(x0=x0, x1=min(box.x1, x0 + length))


def groups_to_contrast(result: PageResult, closeups: list[Closeup]) -> np.ndarray:
    """For `enhance`: 0 on the main ink, and 1 and up on the others that matter, or else on the closest call."""
    assert result.ink_map is not None
    chosen = [each for each in closeups if each.on_its_line] or closeups
    widths: Counter[int] = Counter()
    for each in chosen:
        box = result.regions[each.region].box
        widths.update(dict.fromkeys(inks_in(result, each.region), box.x1 - box.x0))
    inks = dict.fromkeys([0, *(ink for ink, _ in widths.most_common())])
    numbers = np.full(256, -1, np.int8)
    numbers[list(inks)] = range(len(inks))
    groups = cv2.LUT(result.ink_map.astype(np.uint8), numbers)
    if len(inks) == 1 and chosen:
        inside = groups[result.regions[chosen[0].region].box.slices]
        inside[inside == 0] = 1
    return groups

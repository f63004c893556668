"""A page that was not really examined must not look clean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inkml.records import Box, Finding, Zone, verdict_of
from inkml.writing.coverage import coverage
from inkml.writing.layout import Layout

LEAST_EXAMINED = 0.7  # of the likely handwriting; a signature alone can be a quarter of a cheque's


def _painted(boxes: Sequence[Box], layout: Layout) -> np.ndarray:
    mask = np.zeros(layout.labels.shape, bool)
    for x0, y0, x1, y1 in (np.reshape(boxes, (-1, 4)) // layout.detection.shrink).astype(int).tolist():
        mask[y0:y1, x0:x1] = True
    return mask


def with_coverage(
    finding: Finding, layout: Layout, boxes: Sequence[Box] | None, zones: Sequence[Zone] | None
) -> Finding:
    """With ``examined`` and ``unexamined``, which count only what lies in the given boxes and fields.

    If too little was examined and no difference was found, the finding has no score, and its reason says why.
    """
    detection, listed = layout.detection, layout.labels > 0
    marks = detection.marks
    for areas in (boxes, [zone.on(detection.rgb.shape) for zone in zones or ()]):
        marks = marks & _painted(areas, layout) if areas else marks
    inked = listed & _painted([region.box for region in finding.regions if region.ink is not None], layout)
    examined, unexamined = coverage(marks, detection.darkness, inked, listed, detection.shrink)
    assert finding.score is not None and finding.score_between_lines is not None
    verdict = verdict_of(finding.score, finding.score_between_lines)
    if examined < LEAST_EXAMINED and verdict == "not_differentiated":
        advice = "" if boxes else "; mark the rest with --regions"
        finding = Finding(reason=f"only about {examined:.0%} of the handwriting could be examined{advice}")
    return replace(finding, examined=examined, unexamined=unexamined)

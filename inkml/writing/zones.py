"""Which field of a form each word belongs to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inkml.records import Box, Zone
from inkml.writing.layout import Layout

LEAST_INSIDE = 0.3  # of a word's box


def field_names(zones: Sequence[Zone]) -> list[str]:
    return list(dict.fromkeys(zone.name for zone in zones))


def field_of(words: Sequence[Box] | np.ndarray, zones: Sequence[Zone], shape: tuple[int, ...]) -> np.ndarray:
    """For each word, the place in `field_names` of the field that covers most of it, or -1. Words stay whole.

    >>> field_of([Box(40, 0, 60, 10), Box(70, 0, 90, 10)], [Zone("payee", 0, 0, 0.5, 1)], (10, 100)).tolist()
    [0, -1]
    """
    boxes, areas = np.reshape(words, (-1, 1, 4)), np.array([zone.on(shape) for zone in zones])
    sides = np.minimum(boxes[..., 2:], areas[:, 2:]) - np.maximum(boxes[..., :2], areas[:, :2])
    is_part = np.equal.outer([zone.name for zone in zones], field_names(zones))
    inside = sides.clip(0).prod(-1) @ is_part / (boxes[..., 2:] - boxes[..., :2]).prod(-1)
    return np.where(inside.max(1) >= LEAST_INSIDE, inside.argmax(1), -1)


def within_fields(layout: Layout, zones: Sequence[Zone]) -> Layout:
    """Only the words that lie in a field, each with its field."""
    if not len(layout.line):
        return layout
    field = field_of(layout.detection.shrink * layout.extents_of(layout.words), zones, layout.detection.rgb.shape)
    return replace(layout, field=field).only(field[layout.word] >= 0)

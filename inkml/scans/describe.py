"""The ink of each piece of writing as sums, so that a word, a part of one or a whole ink is a sum of those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inkml.features.measure import BLOCK, measure
from inkml.features.tiles import ranges, segment_sums
from inkml.features.word import halvings
from inkml.models.ink_encoder import InkEncoder
from inkml.models.pair_model import PairModel
from inkml.ops.devices import upload
from inkml.ops.pointsets import block_elements
from inkml.writing.layout import Layout

PAGE_SAMPLES = 48_000  # shared out among a long page's pieces
FEWEST_BLOCKS, MOST_BLOCKS = 1, 6  # for a piece
MASK_WIDTH = 0.85  # a stroke's width at half its depth, over its width in the label map


@dataclass(frozen=True)
class Description:
    """One page. Lengths and areas are in pixels of the page as it was halved."""

    layout: Layout
    halvings: int
    ink: np.ndarray  # [pieces]: pixels on the strokes
    width: np.ndarray  # [words]: of the strokes
    paper: np.ndarray  # [words, 3]
    masks: Sequence[np.ndarray]  # each word's strokes, within its box
    sums: Tensor | None  # [pieces, members, K], for the ink encoder


def describe(layouts: Sequence[Layout], model: PairModel) -> list[Description]:
    times = halvings(torch.tensor([MASK_WIDTH * layout.stroke_width for layout in layouts])).tolist()
    words = [
        word.halved(halved)
        for layout, halved in zip(layouts, times, strict=True)
        for word in layout.crop(layout.words, model.device)
    ]
    word_counts, piece_counts = np.array([(len(layout.line), len(layout.word)) for layout in layouts]).T
    blocks = (PAGE_SAMPLES // (BLOCK * piece_counts)).clip(FEWEST_BLOCKS, MOST_BLOCKS)
    pieces = np.concatenate([np.bincount(layout.word) for layout in layouts])
    measured = measure(words, np.repeat(blocks, word_counts), pieces)

    sums: Sequence[Tensor | None] = [None] * len(layouts)
    if isinstance(model, InkEncoder):
        sums = encoder_sums(model, measured.features, measured.pixels, np.repeat(blocks, piece_counts)).split(
            piece_counts.tolist()
        )
    ink = np.split(measured.ink.cpu().numpy(), piece_counts.cumsum()[:-1])
    by_word = torch.cat([measured.width[:, None], measured.paper], 1).cpu().numpy()
    masks, stops = measured.masks(), word_counts.cumsum()
    return [
        Description(layout, times[at], ink[at], by_word[own, 0], by_word[own, 1:], masks[own], sums[at])
        for at, (layout, own) in enumerate(zip(layouts, map(slice, stops - word_counts, stops), strict=True))
    ]


def encoder_sums(model: InkEncoder, features: Tensor, pixels: Tensor, blocks: np.ndarray) -> Tensor:
    """``[pieces, members, K]``, from the ``blocks`` of samples that stand for each piece's ``pixels``."""
    piece = upload(torch.from_numpy(np.repeat(np.arange(len(blocks)), blocks)), features.device)
    shares = (pixels / upload(torch.from_numpy(blocks), features.device))[piece]
    step = max(1, block_elements(features.device) // (16 * BLOCK * model.members))
    parts = zip(features.split(step), shares.split(step), strict=True)
    sums = torch.cat([model.sums(some[None].float(), share[None]).transpose(0, 1) for some, share in parts])
    return segment_sums(sums.flatten(1), np.arange(len(sums)), blocks).unflatten(1, sums.shape[1:])


def embed_spans(pages: Sequence[Description], spans: Sequence[np.ndarray], model: PairModel) -> Tensor:
    """``[members, spans, E]``, page after page. Models other than the ink encoder describe crops."""
    if not isinstance(model, InkEncoder):
        crops = [page.layout.crop(own, model.device) for page, own in zip(pages, spans, strict=True)]
        described = model.describe([word for own in crops for word in own])
        return model.embed_rows(described, torch.arange(len(described.pixels)))
    offsets = np.cumsum([0, *(len(page.ink) for page in pages)])
    first, stop = np.concatenate([own + offset for own, offset in zip(spans, offsets, strict=False)]).T
    sums = torch.cat([page.sums for page in pages if page.sums is not None])
    totals = segment_sums(sums.flatten(1), ranges(first, stop - first), stop - first)
    return model.embed_sums(totals.unflatten(1, sums.shape[1:]).transpose(0, 1).contiguous())


def weigh(
    pages: Sequence[Description], spans: Sequence[np.ndarray], pairs: Sequence[np.ndarray], model: PairModel
) -> list[np.ndarray]:
    """Each page's natural-log likelihood ratios for its ``[P, 2]`` pairs of its spans, from one batch."""
    if not sum(map(len, pairs)):
        return [np.zeros(0) for _ in pages]
    offsets = np.cumsum([0, *map(len, spans)])
    rows = torch.from_numpy(np.concatenate([own + offset for own, offset in zip(pairs, offsets, strict=False)]))
    values = model.calibrated(model.compare_rows(embed_spans(pages, spans, model), rows))
    return np.split(values.cpu().numpy().astype(float), np.cumsum([*map(len, pairs)])[:-1])

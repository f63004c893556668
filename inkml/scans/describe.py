"""The ink of each piece of writing as sums, so that a word, a part of one or a whole ink is a sum of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inkml.features.ink_profile import colour_moments, colour_sums, ink_profile
from inkml.features.measure import BLOCK, Measurements, measure
from inkml.features.tiles import ranges, segment_sums
from inkml.features.word import halvings
from inkml.models.ink_encoder import InkEncoder
from inkml.models.pair_model import LN_10, PairModel
from inkml.ops.devices import upload
from inkml.ops.pointsets import block_elements
from inkml.writing.layout import Layout

PAGE_SAMPLES = 48_000  # shared out among a long page's pieces
FEWEST_BLOCKS, MOST_BLOCKS = 1, 6  # for a piece
MASK_WIDTH = 0.76  # a stroke's width at half its depth, over its width in the label map


@dataclass(frozen=True)
class Description:
    """One page. Lengths and areas are in its pixels after halving."""

    layout: Layout
    # For each piece:
    ink: np.ndarray  # pixels on the strokes
    colour_moments: np.ndarray
    sums: Tensor | None  # [pieces, members, K], for the ink encoder
    # For each word:
    width: np.ndarray  # of the strokes
    paper: np.ndarray  # [words, 4]: its colour and its roughness
    masks: Sequence[np.ndarray]  # the strokes, within its box

    @cached_property
    def colour(self) -> np.ndarray:
        """For each piece, what `ink_profile` needs."""
        return colour_sums(self.colour_moments, self.layout.word)

    @property
    def profile(self) -> np.ndarray:
        """Of all its writing together."""
        return ink_profile(self.colour.sum(0))


def describe(layouts: Sequence[Layout], model: PairModel) -> list[Description]:
    return summed(layouts, measure_pages(layouts, model.device), model)


def _blocks(layout: Layout) -> int:
    return min(max(PAGE_SAMPLES // (BLOCK * len(layout.word)), FEWEST_BLOCKS), MOST_BLOCKS)


def measure_pages(layouts: Sequence[Layout], device: torch.device) -> Measurements:
    """All that no model plays a part in."""
    times = halvings(torch.tensor([MASK_WIDTH * layout.stroke_width for layout in layouts])).tolist()
    words = [
        word.halved(halved)
        for layout, halved in zip(layouts, times, strict=True)
        for word in layout.crop(layout.words, device)
    ]
    blocks = np.repeat([*map(_blocks, layouts)], [len(layout.line) for layout in layouts])
    return measure(words, blocks, np.concatenate([np.bincount(layout.word) for layout in layouts]))


def summed(layouts: Sequence[Layout], measured: Measurements, model: PairModel) -> list[Description]:
    word_counts, piece_counts = np.array([(len(layout.line), len(layout.word)) for layout in layouts]).T
    blocks, device = np.repeat([*map(_blocks, layouts)], piece_counts), measured.features.device
    piece = upload(torch.from_numpy(np.repeat(np.arange(len(blocks)), blocks)), device)
    shares = (measured.pixels / upload(torch.from_numpy(blocks), device))[piece]

    def by_piece(of_blocks: Callable[[Tensor, Tensor], Tensor], step: int) -> Tensor:
        parts = zip(measured.features.split(step), shares.split(step), strict=True)
        sums = torch.cat([of_blocks(features.float(), pixels) for features, pixels in parts])
        return segment_sums(sums.flatten(1), np.arange(len(sums)), blocks).unflatten(1, sums.shape[1:])

    step = block_elements(device) // (16 * BLOCK)
    sums: Sequence[Tensor | None] = [None] * len(layouts)
    if isinstance(model, InkEncoder):
        encode = model.sums
        sums = by_piece(
            lambda features, pixels: encode(features[None], pixels[None]).transpose(0, 1), max(1, step // model.members)
        ).split(piece_counts.tolist())
    of_pieces = torch.cat([measured.ink[:, None], by_piece(colour_moments, 2 * step)], 1).cpu().numpy().astype(float)
    of_words = torch.cat([measured.width[:, None], measured.paper], 1).cpu().numpy()
    masks, pages = measured.masks(), []
    for at, layout in enumerate(layouts):
        pieces, words = (slice(counts[:at].sum(), counts[: at + 1].sum()) for counts in (piece_counts, word_counts))
        ink, colour, width, paper = of_pieces[pieces, 0], of_pieces[pieces, 1:], of_words[words, 0], of_words[words, 1:]
        pages.append(Description(layout, ink, colour, sums[at], width, paper, masks[words]))
    return pages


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


def weigh_pairs(pages: Sequence[Description], spans: Sequence[np.ndarray], model: PairModel) -> list[np.ndarray]:
    """Each page's ``[spans, spans]`` log10 likelihood ratios, from one batch."""
    counts = [len(own) for own in spans]
    pairs = [np.triu_indices(count, 1) for count in counts]
    rows = np.hstack([np.add(own, offset) for own, offset in zip(pairs, np.cumsum([0, *counts]), strict=False)])
    logits = model.compare_rows(embed_spans(pages, spans, model), torch.from_numpy(rows.T))
    line = model.decision or model.calibration
    log10_lr = (logits.mean(0).cpu().numpy() * line.slope + line.offset) / LN_10
    values = np.split(log10_lr, np.cumsum([len(own[0]) for own in pairs])[:-1])
    matrices = [np.zeros((count, count)) for count in counts]
    for matrix, (first, second), own in zip(matrices, pairs, values, strict=True):
        matrix[first, second] = matrix[second, first] = own
    return matrices

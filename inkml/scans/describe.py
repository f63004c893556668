"""The ink of each piece of writing as sums, so that a word, a part of one or a whole ink is a sum of those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkml.features.ink_profile import colour_moments, colour_sums, ink_profile
from inkml.features.measure import BLOCK, Measurements, Packed, canvas_pixels, measure_packed, pack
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


class Sums(NamedTuple):
    """What a device makes of the words of some pages."""

    pieces: np.ndarray  # ink, and colour moments
    encoded: np.ndarray | None  # [pieces, members, K], for the ink encoder
    words: np.ndarray  # width, and paper
    masks: Sequence[np.ndarray]  # for each canvas


def describe(layouts: Sequence[Layout], canvas: int, sums_of: Callable[[list[Packed]], Sums]) -> list[Description]:
    """``sums_of`` is `sum_packed` with its model, and ``canvas`` the `canvas_pixels` of that model's device."""
    runs = list(_packed(layouts, canvas))
    sums = sums_of(runs)
    masks = [mask[box.slices] for run, mask in zip(runs, sums.masks, strict=True) for box in run.canvas.boxes]
    return _descriptions(layouts, sums, masks)


def sum_packed(model: PairModel, runs: Sequence[Packed]) -> Sums:
    blocks = np.concatenate([np.repeat(run.blocks, run.pieces) for run in runs])
    return _sums(measure_packed(runs, model.device), blocks, model)


def measure_page(layout: Layout, device: torch.device) -> Measurements:
    """All that no model plays a part in."""
    return measure_packed(_packed([layout], canvas_pixels(device)), device)


def describe_measured(layout: Layout, measured: Measurements, model: PairModel) -> Description:
    """As `describe` would, but without the masks."""
    return _descriptions([layout], _sums(measured, np.full(len(layout.word), _blocks(layout)), model), ())[0]


def _blocks(layout: Layout) -> int:
    return min(max(PAGE_SAMPLES // (BLOCK * len(layout.word)), FEWEST_BLOCKS), MOST_BLOCKS)


def _packed(layouts: Sequence[Layout], canvas: int) -> Iterator[Packed]:
    times = halvings(torch.tensor([MASK_WIDTH * layout.stroke_width for layout in layouts])).tolist()
    words = [
        word.halved(halved) for layout, halved in zip(layouts, times, strict=True) for word in layout.crop(layout.words)
    ]
    blocks = np.repeat([*map(_blocks, layouts)], [len(layout.line) for layout in layouts])
    return pack(words, blocks, np.concatenate([np.bincount(layout.word) for layout in layouts]), canvas)


def _sums(measured: Measurements, blocks: np.ndarray, model: PairModel) -> Sums:
    """``blocks`` says how many each piece has."""
    device = measured.features.device
    piece = upload(torch.from_numpy(np.repeat(np.arange(len(blocks)), blocks)), device)
    shares = (measured.pixels / upload(torch.from_numpy(blocks), device))[piece]

    def by_piece(of_blocks: Callable[[Tensor, Tensor], Tensor], step: int) -> Tensor:
        parts = zip(measured.features.split(step), shares.split(step), strict=True)
        sums = torch.cat([of_blocks(features.float(), pixels) for features, pixels in parts])
        return segment_sums(sums.flatten(1), np.arange(len(sums)), blocks).unflatten(1, sums.shape[1:])

    step, encoded = block_elements(device) // (16 * BLOCK), None
    if isinstance(model, InkEncoder):
        encode = model.sums
        encoded = by_piece(
            lambda features, pixels: encode(features[None], pixels[None]).transpose(0, 1), max(1, step // model.members)
        )
    pieces = torch.cat([measured.ink[:, None], by_piece(colour_moments, 2 * step)], 1)
    words = torch.cat([measured.width[:, None], measured.paper], 1)
    on_host = None if encoded is None else encoded.numpy(force=True)
    return Sums(pieces.cpu().numpy(), on_host, words.cpu().numpy(), [each.cpu().numpy() for each in measured.masks])


def _descriptions(layouts: Sequence[Layout], sums: Sums, masks: Sequence[np.ndarray]) -> list[Description]:
    word_counts, piece_counts = np.array([(len(layout.line), len(layout.word)) for layout in layouts]).T
    pages = []
    for at, layout in enumerate(layouts):
        pieces, words = (slice(counts[:at].sum(), counts[: at + 1].sum()) for counts in (piece_counts, word_counts))
        of_pieces, of_words = sums.pieces[pieces].astype(float), sums.words[words]
        encoded = None if sums.encoded is None else torch.from_numpy(sums.encoded[pieces])
        ink, colour, width, paper = of_pieces[:, 0], of_pieces[:, 1:], of_words[:, 0], of_words[:, 1:]
        pages.append(Description(layout, ink, colour, encoded, width, paper, masks[words]))
    return pages


def embed_spans(pages: Sequence[Description], spans: Sequence[np.ndarray], model: PairModel) -> Tensor:
    """``[members, spans, E]``, page after page. Models other than the ink encoder describe crops."""
    if not isinstance(model, InkEncoder):
        crops = [page.layout.crop(own, model.device) for page, own in zip(pages, spans, strict=True)]
        described = model.describe([word for own in crops for word in own])
        return model.embed_rows(described, torch.arange(len(described.pixels)))
    offsets = np.cumsum([0, *(len(page.ink) for page in pages)])
    first, stop = np.concatenate([own + offset for own, offset in zip(spans, offsets, strict=False)]).T
    sums = upload(torch.cat([page.sums for page in pages if page.sums is not None]), model.device)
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

"""Words to numbers, all in one pass. Scans, comparisons and training all come through here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkml.features.pixel_features import FEATURES, pixel_features
from inkml.features.strokes import find_strokes, paper_statistics, stroke_widths
from inkml.features.tiles import CELL, Canvas, Tiles, grown, ranges
from inkml.features.word import Word
from inkml.ops.devices import upload
from inkml.ops.pointsets import block_elements

BLOCK = 32  # samples
CELL_BITS = CELL.bit_length() - 1
GOLDEN_RATIO = round(0.6180339887498949 * 2**32)


@dataclass(frozen=True)
class Measurements:
    #: ``[blocks, BLOCK, FEATURES]``, piece by piece. Any run of a piece's samples is spread evenly over it.
    features: Tensor
    pixels: Tensor  # [pieces]: those on and beside the strokes, for which the samples stand
    ink: Tensor  # [pieces]: those on the strokes
    width: Tensor  # [words]
    paper: Tensor  # [words, 4]: its colour and its roughness
    masks: Sequence[Tensor] = ()  # for each canvas, the strokes on it


class Packed(NamedTuple):
    """Some words, and for each how many pieces it has and how many blocks to sample from each of those."""

    canvas: Canvas
    pieces: np.ndarray
    blocks: np.ndarray


def measure(words: Sequence[Word], blocks: int | np.ndarray = 0, pieces: int | np.ndarray = 1) -> Measurements:
    """On the words' device. ``blocks`` and ``pieces`` are those of `Packed`."""
    device = words[0].device
    return measure_packed(pack(words, blocks, pieces, canvas_pixels(device)), device)


def canvas_pixels(device: torch.device) -> int:
    """How much to measure at a time: a cheque's words on a CPU, and many pages' on a GPU."""
    return min(3 * block_elements(device), 1 << 25)


def pack(words: Sequence[Word], blocks: int | np.ndarray, pieces: int | np.ndarray, limit: int) -> Iterator[Packed]:
    counts = np.broadcast_to(pieces, len(words)), np.broadcast_to(blocks, len(words))
    areas = np.cumsum([(word.pixels.shape[0] + CELL) * (word.pixels.shape[1] + CELL) for word in words])
    cuts = [0, *np.flatnonzero(np.diff(areas // limit)) + 1, len(words)]
    for some in map(slice, cuts[:-1], cuts[1:], strict=True):
        canvas = Canvas.of([word.pixels for word in words[some]], [word.pieces for word in words[some]])
        yield Packed(canvas, *(each[some] for each in counts))


def measure_packed(runs: Iterable[Packed], device: torch.device) -> Measurements:
    *tensors, masks = zip(*(_measure(*run, device) for run in runs), strict=True)
    features, pixels, ink, width, paper = (torch.cat(each) for each in tensors)
    return Measurements(features, pixels, ink, width, paper, masks)


def _measure(canvas: Canvas, pieces: np.ndarray, blocks: np.ndarray, device: torch.device) -> tuple:
    tiles = Tiles.of(canvas, device)
    strokes = find_strokes(tiles)
    paper = paper_statistics(strokes, tiles)

    draws = np.repeat(blocks, pieces)
    tables = pieces.cumsum() - pieces - 1, np.repeat(np.arange(len(draws)), draws), ranges(0 * draws, draws)
    before, piece, turn, word = (
        upload(torch.from_numpy(each), device) for each in (*tables, np.repeat(np.arange(len(pieces)), pieces * blocks))
    )
    places = (grown(strokes.mask, 1, 1) & strokes.clear & tiles.pieces.bool()).flatten().nonzero()[:, 0]
    # Shifts and `index_select` are several times as fast on a CPU as division and indexing.
    firsts = functional.pad(before, (0, 1))[tiles.owner].repeat_interleave(CELL, 0)  # for each row of each cell
    own, on_stroke = (each.flatten().index_select(0, places).long() for each in (tiles.pieces, strokes.mask))
    owner = firsts.flatten().index_select(0, places >> CELL_BITS).add_(own)
    ones = torch.stack([torch.ones_like(owner), on_stroke])
    pixels, ink = ones.new_zeros(2, len(draws)).scatter_add_(1, owner.expand(2, -1), ones)

    # Multiples of the golden ratio, in fixed point since not every device has float64.
    spread = (turn[:, None] * BLOCK + torch.arange(BLOCK, device=device)) * GOLDEN_RATIO % 2**32
    rows = (pixels.cumsum(0) - pixels)[piece, None] + ((spread * pixels[piece, None]) >> 32)
    anywhere = places.new_full((1,), CELL * (strokes.mask.shape[1] + 1))  # for pieces with no pixel
    order = owner.to(torch.int16 if len(draws) < 2**15 else torch.int32).argsort(stable=True)  # short keys sort faster
    chosen = torch.cat([places.index_select(0, order), anywhere])[rows].flatten()
    if len(chosen):
        features = pixel_features(strokes, chosen, paper[word, 3:].expand(-1, BLOCK).flatten())
        features = features.view(-1, BLOCK, FEATURES).masked_fill_(pixels[piece, None, None] == 0, 0)
    else:
        features = paper.new_zeros(0, BLOCK, FEATURES).half()
    return features, pixels, ink, stroke_widths(strokes, tiles), paper, strokes.mask

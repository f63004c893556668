"""A word to the letter-sized pieces between which its ink may change."""

import numpy as np

from inkml.writing.blobs import FEWEST_PIXELS, label_blobs

PIECE_WIDTH = 0.9  # letter heights
MOST_PIECES = 10


def _coarser(piece: np.ndarray, x: np.ndarray) -> np.ndarray:
    """New numbers for the pieces of pixels at ``x``. Additions stand at the ends or beyond a gap: those cuts stay."""
    starts, ends = np.full(piece.max(), x.max()), np.zeros(piece.max(), int)
    np.minimum.at(starts, piece - 1, x)
    np.maximum.at(ends, piece - 1, x)
    gaps = (starts[1:] - ends[:-1]).astype(float)
    gaps[[0, 1, -2, -1]] = np.inf
    kept = np.isin(np.arange(len(gaps)), np.argsort(-gaps, kind="stable")[: MOST_PIECES - 1])
    return np.concatenate([[0, 1], 1 + kept.cumsum()])


def cut_into_pieces(strokes: np.ndarray, letter: float) -> np.ndarray:
    labels, stats = label_blobs(strokes)
    y, x = np.nonzero(labels)
    stroke = labels[y, x] - 1
    spans = np.maximum(1, stats[:, 2] // (PIECE_WIDTH * letter)).astype(int)
    span = (x - stats[stroke, 0]) * spans[stroke] // stats[stroke, 2]
    atom = np.unique(stroke * spans.max() + span, return_inverse=True)[1]
    sizes = np.bincount(atom)
    piece_of, number, held, left = np.zeros(len(sizes), int), 1, 0, len(x)
    for at in np.argsort(np.bincount(atom, x) / sizes):
        if min(held, left) >= max(FEWEST_PIXELS, 1.3 * letter):
            number, held = number + 1, 0
        piece_of[at], held, left = number, held + sizes[at], left - sizes[at]
    if number > MOST_PIECES:
        piece_of = _coarser(piece_of[atom], x)[piece_of]
    pieces = np.zeros(strokes.shape, np.uint8)
    pieces[y, x] = piece_of[atom]
    return pieces

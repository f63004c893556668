"""Words to the letter-sized pieces between which their ink may change."""

from itertools import pairwise

import numpy as np

from inkml.writing.blobs import FEWEST_PIXELS, dense, extents

PIECE_WIDTH = 0.9  # letter heights
SMALLEST_PIECE = 1.3  # pixels for each pixel of letter height
MOST_PIECES = 10
LONGEST_WORD, NARROWEST_GAP = 6.0, 0.15  # letter heights


def cut_into_pieces(
    x: np.ndarray, stroke: np.ndarray, word: np.ndarray, letter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's piece and word, from its column, its connected stroke and its run of close-set writing.

    Pieces count up word by word.
    """
    stroke = dense(stroke * (word.max() + 1) + word)
    left, right = extents(x, stroke)
    slices = np.maximum(1, (right - left) // (PIECE_WIDTH * letter)).astype(int)
    share = (x + 0.5 - left[stroke]) / (right - left)[stroke]
    atom = dense((slices.cumsum() - slices)[stroke] + (share * slices[stroke]).astype(int))
    sizes, owner = np.bincount(atom), extents(word, atom)[0]
    # Dots and accents join the nearest letter of their word, so the pieces are the same from either end.
    place = np.bincount(atom, x) / sizes + owner * 4 * (x.max() + 1)
    enough = np.minimum(max(FEWEST_PIXELS, SMALLEST_PIECE * letter), extents(sizes, owner)[1] - 1)
    letters = np.unique(place[sizes >= enough[owner]])
    piece = np.searchsorted((letters[:-1] + letters[1:]) / 2, place)[atom]
    starts, ends = extents(x, piece)
    words = _parted_at_gaps(starts, ends, extents(word, piece)[0], letter)
    return _coarser(starts, ends, words)[piece], words[piece]


def _parted_at_gaps(starts: np.ndarray, ends: np.ndarray, run: np.ndarray, letter: float) -> np.ndarray:
    """Each piece's word. Where a hand leaves little space, a run too long for one word parts at its widest gaps."""
    is_first = np.diff(run, prepend=-1) > 0
    bounds = np.append(np.flatnonzero(is_first), len(run)).tolist()
    runs = list(pairwise(bounds))
    for first, stop in runs:
        if stop - first > 1 and ends[stop - 1] - starts[first] > LONGEST_WORD * letter:
            gaps = starts[first + 1 : stop] - np.maximum.accumulate(ends[first : stop - 1])
            if gaps.max() > NARROWEST_GAP * letter:
                is_first[cut := first + 1 + int(gaps.argmax())] = True
                runs += [(first, cut), (cut, stop)]
    return is_first.cumsum() - 1


def _coarser(starts: np.ndarray, ends: np.ndarray, word: np.ndarray) -> np.ndarray:
    """New numbers that leave a word `MOST_PIECES`. Additions stand at the ends or beyond a gap: those cuts stay."""
    is_cut = np.ones(len(word), bool)
    for long_word in np.flatnonzero(np.bincount(word) > MOST_PIECES):
        own = np.flatnonzero(word == long_word)
        gaps = (starts[own[1:]] - ends[own[:-1]]).astype(float)
        gaps[[0, 1, -2, -1]] = np.inf
        is_cut[own[1:][np.argsort(-gaps, kind="stable")[MOST_PIECES - 1 :]]] = False
    return is_cut.cumsum() - 1

"""An ink's profile, and the pieces that it is summed over."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import euler_number

from inkml.features import pixel_features as columns
from inkml.features.ink_profile import colour_moments, colour_sums, hue_scatter, ink_profile
from inkml.features.strokes import luma
from inkml.scans.boundaries import halves_of
from inkml.writing.background import background_of
from inkml.writing.pieces import cut_into_pieces
from inkml.writing.words import _loops_at

BLUE, VIOLET, BLACK = (1.2, 1.0, 0.35), (1.1, 1.0, 0.35), (1.0, 1.0, 1.0)


def pixels_of(density, pressure, rng):
    """By Beer and Lambert's law, under which thick ink looks greyer."""
    absorption = torch.tensor(1 - np.exp(-np.outer(density, pressure * rng.uniform(0.4, 1.6, 192)))).float()
    (red, green, blue), features = absorption, luma(absorption)[:, None].repeat(1, columns.FEATURES)
    features[:, columns.SOFT_CHROMA] = torch.stack([red - green, (red + green) / 2 - blue], 1)
    return features


def sums_of(pieces):
    moments = colour_moments(torch.stack(pieces), torch.full((len(pieces),), 500.0))
    return colour_sums(moments.double().numpy(), np.arange(len(pieces)))


@given(seed=st.integers(0, 999), heavy=st.floats(1.2, 1.6))
def test_pressure_leaves_the_hue_alone_and_another_ink_does_not(seed, heavy):
    rng = np.random.default_rng(seed)
    usual = [pixels_of(BLUE, pressure, rng) for pressure in rng.uniform(0.8, 1.2, 8)]
    pressed, other = pixels_of(BLUE, heavy, rng), pixels_of(VIOLET, 1, rng)
    hue = ink_profile(sums_of([*usual, pressed, other]))[:, :2]
    plain = [each[:, columns.SOFT_CHROMA].sum(0) / each[:, 0].sum() / 3 for each in (torch.cat(usual), pressed)]
    to_pressed, to_other = np.linalg.norm(hue[-2:] - hue[:-2].mean(0), axis=1)
    assert to_pressed < 0.25 * torch.dist(*plain) and to_pressed < 0.35 * to_other


def test_each_colour_of_ink_has_its_own_curve():
    rng = np.random.default_rng(0)
    blue = [pixels_of(BLUE, pressure, rng) for pressure in np.linspace(0.7, 1.4, 20)]
    black = [pixels_of(BLACK, pressure, rng) for pressure in (0.5, 1.8)]
    assert ink_profile(sums_of(blue + black))[-2:, :4] == pytest.approx(0, abs=1e-3)


def test_hue_scatters_where_print_runs_through_a_letter_and_not_in_another_ink():
    rng = np.random.default_rng(0)
    pieces = [pixels_of(ink, 1, rng) for ink in (*[BLUE] * 8, BLACK)]
    pieces[0][:30] = pieces[-1][:30]
    crossed, *plain = hue_scatter(sums_of(pieces))
    assert crossed > max(plain) + 1


@given(seed=st.integers(0, 999))
def test_a_mirrored_word_has_the_same_pieces(seed):
    rng = np.random.default_rng(seed)
    widths, gaps = rng.integers(2, 17, 8), rng.integers(1, 3, 8)
    depths, lefts = rng.choice([1, 9], 8) + rng.random(8), np.cumsum(widths + gaps) - widths
    stroke = np.repeat(np.arange(8), (widths * depths).astype(int))
    x, word = lefts[stroke] + (rng.random(len(stroke)) * widths[stroke]).astype(int), np.zeros_like(stroke)
    pieces, mirrored = (cut_into_pieces(each, stroke, word, 24)[0] for each in (x, x.max() - x))
    assert (pieces == mirrored.max() - mirrored).all()


@given(ink=st.lists(st.integers(1, 900), min_size=2, max_size=10))
def test_halves_share_the_ink_as_evenly_as_any_cut(ink):
    (_, middle), (_, stop) = halves_of(SimpleNamespace(ink=np.array([50, *ink])), np.array([[1, len(ink) + 1]]))
    uneven = [abs(2 * sum(ink[:cut]) - sum(ink)) for cut in range(len(ink) + 1)]
    assert stop == len(ink) + 1 and uneven[middle - 1] == min(uneven)


def test_the_background_is_the_highlighter_and_not_the_ink():
    page = np.full((60, 120, 3), 240, np.uint8)
    page[:, 60:], page[np.arange(60) % 7 < 3] = (240, 235, 110), (40, 40, 150)
    white, yellow, partly = background_of(page, np.array([[5, 5, 22, 25], [37, 5, 55, 25], [8, 5, 31, 25]]), 2)
    tint = np.log([240 / 110, 235 / 240, 110 / 235])
    assert np.exp([white[0], yellow[0], partly[0]]) == pytest.approx(np.array([[240] * 3, [240, 235, 110], [240] * 3]))
    assert np.array([white[1:], yellow[1:]]) == pytest.approx(np.array([[0 * tint] * 2, [tint] * 2]), abs=1e-5)
    assert partly[1:] == pytest.approx(np.array([tint.clip(max=0), tint.clip(min=0)]), abs=1e-5)


@given(seed=st.integers(0, 999), share=st.floats(0.2, 0.9))
def test_loops_add_up_to_minus_the_euler_number(seed, share):
    mask = np.pad(np.random.default_rng(seed).random((20, 30)) < share, 1)
    assert _loops_at(mask, np.flatnonzero(mask)).sum() == -euler_number(mask, connectivity=1)

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_sauvola
from sklearn.cluster import KMeans

from inkml.features import filters
from inkml.features.binarise import sauvola
from inkml.features.statistics import kmeans_masks, word_statistics
from inkml.features.strokes import luma
from inkml.features.texture import local_binary_pattern
from inkml.features.tiles import Canvas, Tiles, grown
from inkml.features.word import Word
from inkml.records import Box
from inkml.writing.lines import assign_lines, lines_of_boxes


@pytest.fixture
def crops(simulated_words, device):
    return [Word.of(crop, device).rgb for crop in simulated_words.crops[:6]]


def test_binarisation_is_at_least_as_good_as_lloyd(crops):
    for crop, mask in zip(crops, kmeans_masks(crops), strict=True):
        grey, mask = luma(crop).round().cpu().numpy().ravel().astype(float), mask.cpu().numpy().ravel()
        theirs = KMeans(2, n_init=3, random_state=0, tol=0).fit(grey[:, None])
        assert sum(part.var() * len(part) for part in (grey[mask], grey[~mask])) <= theirs.inertia_ * (1 + 1e-9)
        assert (mask == (theirs.labels_ == theirs.cluster_centers_.argmin())).mean() > 0.995


def test_statistics_match_the_papers_equations_in_any_batch(crops):
    together, counts = word_statistics(crops)
    for crop, mask, row, count in zip(crops, kmeans_masks(crops), together, counts, strict=True):
        expected = reference.word_statistics(crop[:, mask].T.cpu().numpy())
        np.testing.assert_allclose(row.cpu(), expected.ravel(), rtol=1e-5)
        torch.testing.assert_close(word_statistics([crop])[0][0], row)
        assert count == mask.sum()


def test_a_blank_crop_has_no_ink_and_no_nan():
    features, counts = word_statistics([torch.full((3, 9, 9), 200.0)])
    assert counts.tolist() == [0]
    assert not features.any()


def test_sauvola_matches_scikit_image(crops):
    grey = luma(crops[0]).double() / 255
    expected = grey.cpu().numpy() < threshold_sauvola(grey.cpu().numpy(), 15, 0.2, 0.5)
    np.testing.assert_array_equal(sauvola(grey, 7, 0.2).cpu()[7:-7, 7:-7], expected[7:-7, 7:-7])


@given(height=st.integers(1, 20), width=st.integers(1, 20), rows=st.integers(0, 7), columns=st.integers(0, 7))
def test_filters_match_scipy(height, width, rows, columns):
    image = np.random.default_rng(height * width).random((height, width))
    size, tensor = (2 * rows + 1, 2 * columns + 1), torch.from_numpy(image)
    np.testing.assert_array_equal(
        filters.dilate(tensor, rows, columns), ndimage.maximum_filter(image, size, mode="nearest")
    )
    np.testing.assert_array_equal(
        filters.erode(tensor, rows, columns), ndimage.minimum_filter(image, size, mode="nearest")
    )
    np.testing.assert_allclose(filters.blur(tensor, 1.2), ndimage.gaussian_filter(image, 1.2, mode="nearest", radius=3))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (6, 7)])
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_pixels_become_planes(shape, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3)).astype(kind)[::-1]
    np.testing.assert_array_equal(filters.planes_of(pixels), pixels.transpose(2, 0, 1))


def test_local_binary_pattern():
    assert local_binary_pattern(torch.tensor([[9.0, 0, 0], [0, 5, 5], [0, 0, 0]]))[1, 1] == 0b1001


@pytest.mark.parametrize("turns", [0, 1])
def test_a_printed_rule_is_not_ink(simulated_words, turns):
    crop = max(simulated_words.crops[:9], key=lambda crop: crop.shape[1]).copy()
    before = Word.of(crop).ink_pixels
    crop[-12:-9] = 20
    mask = np.rot90(Word.of(np.rot90(crop, turns)).strokes.mask.numpy(), -turns)
    assert not mask[-12:-9].any()
    assert mask.sum() > 0.6 * before


def test_a_tightly_cropped_one_is_not_a_rule():
    crop = np.full((60, 14, 3), 240, np.uint8)
    crop[:, 5:9] = 30
    assert Word.of(crop).ink_pixels == 240
    assert Word.of(crop).stroke_width == pytest.approx(4, abs=0.2)


def test_lines_follow_a_slope_and_take_in_dots():
    boxes = [
        Box(100 * n, 120 * line + 8 * n, 100 * n + 80, 120 * line + 8 * n + 50) for line in (1, 0) for n in range(12)
    ]
    assert assign_lines([*boxes, Box(10, 110, 14, 114)]) == [1] * 12 + [0] * 12 + [1]
    assert lines_of_boxes([Box(box.y0, box.x0, box.y1, box.x1) for box in boxes]) == [1] * 12 + [0] * 12


@pytest.mark.parametrize("size", [(5, 7), (20, 28), (19, 50)])
def test_enlarging_is_bilinear(size, device):
    image = torch.from_numpy(np.random.default_rng(0).random((3, 5, 7), np.float32)).to(device)
    expected = torch.nn.functional.interpolate(image[None], size, mode="bilinear")[0]
    torch.testing.assert_close(filters.resize(image, *size), expected)


@given(rows=st.integers(0, 3), columns=st.integers(1, 3))
def test_tiles_grow_as_their_crops_would(rows, columns):
    rng = np.random.default_rng(0)
    crops = [rng.integers(0, 256, (*rng.integers(1, 40, 2), 3), np.uint8) for _ in range(12)]
    tiles = Tiles.of(Canvas.of(crops, [None] * len(crops)), torch.device("cpu"))
    together = grown(tiles.rgb[0], rows, columns)
    for crop, box in zip(crops, tiles.boxes, strict=True):
        expected = ndimage.maximum_filter(crop[..., 0], (2 * rows + 1, 2 * columns + 1), mode="nearest")
        np.testing.assert_array_equal(together[box.slices], expected)

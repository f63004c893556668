from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import inkml
from inkml.cubes.grouping import group_inks
from inkml.cubes.spectra import InkPixels
from inkml.cubes.windows import inks_in, slide
from inkml.data import cube_set
from inkml.data.simulated import CUBE_SCALE, PANGRAM, Phrase, random_text, write_page
from inkml.data.synthetic.forms import font
from inkml.evaluation.window_methods import pixel_accuracy
from inkml.io.page import Page
from inkml.settings import Sliding

LUO_METHODS = ["schwarz", "p2p", "p2p_lof", "p2p_cof", "p2p_inflo"]


def window_accuracy(result, truth):
    two = [len(np.unique(truth[:, window.box.x0 : window.box.x1])) > 2 for window in result.windows]
    return np.mean([(window.inks > 1) == expected for window, expected in zip(result.windows, two, strict=True)])


def page(lines, seed=0, **camera):
    sheet, words = write_page(lines, CUBE_SCALE, np.random.default_rng(seed))
    return sheet.cube(**camera), sheet.labels, words


@pytest.mark.parametrize(
    ("method", "bands", "least"),
    [("adaptive", 33, 1), ("adaptive", 28, 1), ("adaptive", 16, 0.99), ("p2p_inflo", 33, 0.96), ("p2p", 33, 0.95)],
)
def test_real_cube(uwa, method, bands, least, device):
    cube, truth = uwa
    result = inkml.scan(cube[..., :bands], settings={"cube.method": method}, windows=True, device=device)
    assert result.verdict == "mixed_line"
    assert len(result.windows) == 528
    assert window_accuracy(result, truth) >= least
    assert pixel_accuracy(torch.tensor(result.ink_map[truth > 0]).long(), torch.tensor(truth[truth > 0]).long()) > 0.99
    assert (result.ink_map[truth == 0] == -1).all()


@pytest.mark.parametrize("method", ["adaptive", *LUO_METHODS])
def test_each_half_of_the_real_cube_is_one_ink(uwa, method):
    for half in (uwa[0][:, :313], uwa[0][:, 313:]):
        result = inkml.scan(half, settings={"cube.method": method}, windows=True)
        assert result.verdict == "not_differentiated"
        assert max(window.inks for window in result.windows) == 1


@pytest.mark.parametrize("copies", [(2, 1), (3, 2), (6, 3), (20, 2)])
def test_a_page_tiled_from_one_real_ink_is_one_ink(uwa, copies):
    for half in (uwa[0][:, :313], uwa[0][:, 313:]):
        assert inkml.scan(np.tile(half, (*copies, 1))).verdict == "not_differentiated"


@pytest.mark.parametrize("width", [50, 100, 150, 200])
def test_drift_across_a_gap_in_the_writing_is_not_a_second_ink(uwa, width):
    for start in range(45, 313 - width - 35, 25):
        half = uwa[0][:, :313].copy()
        half[:, start : start + width] = 0
        assert inkml.scan(half).verdict == "not_differentiated"


@pytest.mark.parametrize("share", [0.02, 0.05, 0.1])
def test_real_strokes_moved_into_the_other_half(uwa, share):
    cube, rng = cube_set.labelled(Page.of(uwa[0]), uwa[1], "", ""), np.random.default_rng(5)
    windows, pixels = [], []
    for host in (0, 1) * 5:
        moved = cube_set.move_strokes(cube, host, share, rng)
        labels, ranges = group_inks(moved.pixels).labels, slide(moved.pixels.x, 627, Sliding())
        windows.append(((inks_in(ranges, labels) > 1) == (inks_in(ranges, moved.inks) > 1)).float().mean())
        pixels.append(pixel_accuracy(labels, moved.inks))
    assert np.mean(windows) >= 0.989
    assert np.mean(pixels) >= 0.99


@pytest.mark.parametrize("backend", ["faiss", "tree"])
def test_whole_scans_agree_under_every_back_end(backend, inks):
    pytest.importorskip("faiss")
    cube = page([[Phrase("one two", inks[1]), Phrase("six", inks[3])]])[0]
    settings = {"cube.method": "p2p_inflo", "window.stride": 5}
    ours, theirs = (inkml.scan(cube, settings={**settings, "knn.backend": b}, windows=True) for b in ("torch", backend))
    assert (ours.verdict, ours.regions) == (theirs.verdict, theirs.regions)
    for a, b in zip(ours.windows, theirs.windows, strict=True):
        assert (a.inks, a.scores) == (b.inks, pytest.approx(b.scores, rel=1e-4))


@pytest.mark.parametrize("bands", [8, 33, 149])
def test_three_inks_on_raw_paper(inks, bands, device):
    line = [Phrase("the quick brown", inks[1]), Phrase("fox jumps", inks[3]), Phrase("over the dog", inks[6])]
    cube, truth, _ = page([line], wavelengths=np.linspace(400, 720, bands))
    result = inkml.scan(cube, device=device)
    found = (result.ink_map >= 0) & (truth > 0)
    assert result.verdict == "mixed_line"
    assert len(result.spectra) == 3
    assert found.sum() > 0.9 * (truth > 0).sum()
    assert pixel_accuracy(torch.tensor(result.ink_map[found]).long(), torch.tensor(truth[found])) > 0.99


@pytest.mark.parametrize("method", ["adaptive", "p2p"])
def test_inks_on_separate_lines(inks, method):
    cube = page([[Phrase(PANGRAM, inks[1])], [Phrase("signed by hand in another colour", inks[6])]])[0]
    result = inkml.scan(cube, settings={"cube.method": method, "cube.thresholds.p2p": 0.08})
    assert result.verdict == "multiple_inks"
    if method == "adaptive":  # the paper's 2-means also parts stroke cores from edges
        assert {(region.line, region.ink) for region in result.regions} == {(0, 0), (1, 1)}


@pytest.mark.parametrize("lines", [1, 5, 25])
def test_one_ink_stays_one_as_the_page_grows(inks, lines):
    rng = np.random.default_rng(lines)
    for ink in inks[::4]:
        cube = page([[Phrase(random_text(8, rng), ink)] for _ in range(lines)], lines)[0]
        assert inkml.scan(cube).verdict == "not_differentiated"


def test_one_word_is_found_on_a_large_page(inks):
    rng = np.random.default_rng(0)
    lines = [[Phrase(random_text(8, rng), inks[1])] for _ in range(25)]
    lines[11].insert(0, Phrase("nine", inks[3]))
    result = inkml.scan(page(lines)[0])
    assert result.verdict == "mixed_line"
    assert {region.line for region in result.regions if region.ink} == {11}


def test_unjudgeable_cubes_never_look_clean(inks):
    cube = page([[Phrase(PANGRAM, inks[1])]])[0]
    blank = np.random.default_rng(0).normal(0.8, 0.01, cube.shape)
    for array, verdict in [
        (blank, "insufficient_ink"),
        (0 * cube, "insufficient_ink"),
        (np.repeat(cube[..., 20:21], 8, 2), "unsuitable_image"),
    ]:
        result = inkml.scan(array)
        assert (result.verdict, result.score) == (verdict, None)
        assert result.reason


def test_references_undo_a_striped_sensor(inks, tmp_path):
    cube, rng = page([[Phrase(PANGRAM, inks[1]), Phrase("nine", inks[3])]])[0], np.random.default_rng(0)
    gain, dark = rng.uniform(500, 3000, (1, *cube.shape[1:])), rng.uniform(50, 300, (1, *cube.shape[1:]))
    np.save(tmp_path / "white.npy", (gain + dark).repeat(3, 0))
    np.save(tmp_path / "dark.npy", dark.repeat(3, 0))
    references = {f"cube.{name}": str(tmp_path / f"{name}.npy") for name in ("white", "dark")}
    assert inkml.scan(cube * gain + dark, settings=references).regions == inkml.scan(cube).regions


def test_handwriting_on_the_raw_mstex_page(real_data):
    truth = np.asarray(Image.open(real_data / "mstex/z35GT.png").convert("L")) == 0
    inks = inkml.scan(real_data / "mstex/z35").ink_map
    found = inks >= 0
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.8
    # Typing and a rule touch the writing, and must not become an ink.
    assert all(truth[inks == ink].mean() > 0.5 for ink in np.unique(inks[found]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("added", [False, True])
def test_print_that_runs_through_the_writing_is_not_an_ink(inks, added, seed, device):
    lines = [[Phrase("nine", inks[6 if added else 1]), Phrase("forty six only", inks[1])]] * 3
    sheet, _ = write_page(lines, CUBE_SCALE, np.random.default_rng(seed), origin=(130, 60))
    printed = Image.new("L", sheet.cover.shape[::-1], 255)
    draw = ImageDraw.Draw(printed)
    draw.text((10, 10), "PAYMENT ORDER No. 4417, Main St.", 30, font("DejaVuSerif", 22))
    draw.text((200, 178 + 2 * seed), "or bearer, 12 St. James St.", 60, font("DejaVuSerif", 15))
    cube = sheet.cube() * gaussian_filter(np.asarray(printed, np.float32) / 255, 0.6)[..., None]
    result = inkml.scan(cube, device=device)
    assert result.verdict == ("mixed_line" if added else "not_differentiated")
    assert len(result.spectra) == 1 + added


def test_compare_real_words(uwa):
    cube = uwa[0]
    left, right = [(9, 42), (62, 138), (158, 228), (248, 282)], [(368, 426), (440, 476), (496, 554), (566, 614)]
    for n, a in enumerate(left + right):
        for b in (left + right)[:n]:
            found = inkml.compare((cube, (a[0], 0, a[1], 81)), (cube, (b[0], 0, b[1], 81)))
            assert found.verdict == ("not_differentiated" if (a in left) == (b in left) else "differentiated")
            assert found.log10_lr is None


def test_compare_with_masks_wavelengths_and_saturation(samples, inks):
    cube, labels, _ = page([[Phrase("the quick brown", inks[1]), Phrase("fox jumps", inks[3])]])
    found = inkml.compare(cube, cube, mask_a=labels == 1, mask_b=labels == 2)
    swapped = inkml.compare(cube, cube, mask_a=labels == 2, mask_b=labels == 1)
    assert (found.verdict, found.score) == ("differentiated", swapped.score)

    path = samples / "simulated-cube-with-addition.hdr"
    narrow = inkml.compare(f"{path}:0,0,200,80", f"{path}:200,0,400,80", settings={"cube.wavelengths": (600, 700)})
    assert narrow.bands.tolist() == list(range(600, 701, 10))

    glare = (cube * 250).astype(np.uint8)
    glare[labels == 2, 5] = 255
    found = inkml.compare(glare, glare, mask_a=labels == 1, mask_b=labels == 2)
    assert (found.verdict, found.bands.tolist()) == ("differentiated", [*range(5), *range(6, 33)])
    glare[labels == 2] = 255
    assert inkml.compare(glare, glare, mask_a=labels == 1, mask_b=labels == 2).verdict == "insufficient_ink"
    with pytest.raises(inkml.InputError, match="bands differ"):
        inkml.compare(cube, cube[..., :20])


def test_splicing_keeps_each_side_to_its_note():
    left, right = cube_set.simulated_notes(0, 1)[:2]
    right = replace(right, pixels=replace(right.pixels, spectra=-right.pixels.spectra))
    cube = cube_set.splice(left, right, 0.25)
    assert torch.equal(cube.inks == 1, cube.pixels.spectra[:, 0] < 0)
    assert cube.pixels.x[cube.inks == 0].max() < cube.pixels.x[cube.inks == 1].min()
    assert cube.inks.float().mean() == pytest.approx(0.25, abs=0.08)


def test_taking_pixels_in_place_gives_the_same_as_a_copy(monkeypatch):
    monkeypatch.setattr("inkml.cubes.spectra.STRIP_VALUES", 21)
    places = torch.arange(50)
    ink, chosen = InkPixels(places, places, torch.arange(150.0).view(50, 3), (50, 50)), places % 7 > 1
    expected, taken = ink.take(chosen), ink.take_in_place(chosen)
    assert torch.equal(taken.spectra, expected.spectra)
    assert torch.equal(taken.x, expected.x)

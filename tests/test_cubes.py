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
from inkml.models.writing_finder import WritingFinder
from inkml.records import Zone
from inkml.scanner.predictor import Scanner, Task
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
    [
        ("adaptive", 33, 1),
        ("adaptive", 28, 1),
        ("adaptive", 18, 0.99),
        ("adaptive", 16, 0.99),
        ("p2p_inflo", 33, 0.96),
        ("p2p", 33, 0.95),
    ],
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
    for ink in inks[:: 4 if lines < 25 else 8]:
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
    result = inkml.scan(real_data / "mstex/z35")
    inks, found = result.ink_map, result.ink_map >= 0
    assert (result.verdict, result.examined > 0.95) == ("not_differentiated", True)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.905  # docs/results.md gives 0.91
    # Typing and a rule touch the writing, and must not become an ink.
    assert all(truth[inks == ink].mean() > 0.5 for ink in np.unique(inks[found]))


def with_print(inks, added, seed):
    lines = [[Phrase("nine", inks[6 if added else 1]), Phrase("forty six only", inks[1])]] * 3
    sheet, _ = write_page(lines, CUBE_SCALE, np.random.default_rng(seed), origin=(130, 60))
    printed = Image.new("L", sheet.cover.shape[::-1], 255)
    draw = ImageDraw.Draw(printed)
    draw.text((10, 10), "PAYMENT ORDER No. 4417, Main St.", 30, font("DejaVuSerif", 22))
    draw.text((200, 178 + 2 * seed), "or bearer, 12 St. James St.", 60, font("DejaVuSerif", 15))
    return sheet.cube() * gaussian_filter(np.asarray(printed, np.float32) / 255, 0.6)[..., None]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("added", [False, True])
def test_print_that_runs_through_the_writing_is_not_an_ink(inks, added, seed, device):
    result = inkml.scan(with_print(inks, added, seed), device=device)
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


def test_the_last_window_ends_at_the_edge_of_the_page():
    assert slide(torch.arange(127), 127, Sliding(stride=10)).left.tolist() == [0, 10, 20, 27]
    assert slide(torch.arange(120), 120, Sliding(stride=10)).left.tolist() == [0, 10, 20]
    assert slide(torch.arange(60), 60, Sliding(stride=10)).stops.tolist() == [60]


@pytest.fixture(scope="module")
def raw_lines(inks):
    """A line in one ink, and the same line with its end in another."""
    return [page([[Phrase("the quick brown", inks[1]), Phrase("fox jumps", inks[ink])]])[0] for ink in (1, 3)]


@pytest.mark.parametrize("kind", ["raw", "processed", "with print", "with a bad band"])
def test_a_cube_hardly_waits_for_its_device(kind, raw_lines, inks, count_work, standin):
    cube = with_print(inks, True, 0) if kind == "with print" else raw_lines[1].copy()
    if kind == "processed":
        cube *= cube.min(2, keepdims=True) < 0.4
    if kind == "with a bad band":
        cube[:, 100:112, 3] = np.nan
    scanner, tasks = Scanner(device=standin), [Task(Page.of(cube))]
    assert scanner.identity  # the weights are hashed once
    work, expected = count_work(lambda: scanner.judge(tasks)[0]), inkml.scan(cube, device="cpu")
    assert work.result.verdict == "mixed_line"
    assert work.result.score == pytest.approx(expected.score, abs=1e-3)
    assert np.array_equal(work.result.ink_map, expected.ink_map)
    assert work.waits < (50 if kind == "with print" else 25), work.waited_at
    assert work.operations < (4500 if kind == "with print" else 1800)  # print is grouped twice


@pytest.mark.parametrize("method", ["adaptive", "p2p_inflo"])
def test_windows_and_comparisons_run_on_another_device(method, raw_lines, standin):
    cube, settings = raw_lines[1][:, 200:], {"cube.method": method, "window.stride": 40}
    here, there = (inkml.scan(cube, settings=settings, windows=True, device=each) for each in ("cpu", standin))
    for a, b in zip(here.windows, there.windows, strict=True):
        assert (a.inks, a.scores) == (b.inks, pytest.approx(b.scores, rel=1e-3))
    assert inkml.compare(*raw_lines, device=standin).score == pytest.approx(inkml.compare(*raw_lines).score, abs=1e-3)


def spoilt(cube, fault):
    """The cube with a fault in band 14, which false-colour pictures show."""
    rng, top = np.random.default_rng(0), float(cube.max())
    cube = cube.astype(np.float32)
    band, right, word = cube[..., 14], cube[:, cube.shape[1] // 2 :, 14], cube[:, 100:125, 14]
    if fault in ("saturated", "saturated at 12 bits", "saturated in a word"):
        cube = (cube / top * (3000 if "12" in fault else 200)).astype(np.uint16 if "12" in fault else np.uint8)
        part = cube[:, 100:125] if "word" in fault else cube[:, cube.shape[1] // 2 :]
        part[part.any(2), 14] = 4095 if "12" in fault else 255
        return cube
    part, values = {
        "noise": (band, rng.random(band.shape) * top),
        "noise in half": (right, rng.random(right.shape) * top),
        "added noise": (band, band + rng.normal(0, 0.1 * top, band.shape)),
        "stripes": (band, band * rng.uniform(0.6, 1.4, (len(band), 1))),
        "NaN": (band, np.nan),
        "NaN in a word": (word, np.nan),
        "zero in half": (right, 0),
        "filled in half": (right, -9999),
    }[fault]
    part[:] = values
    return cube


@pytest.mark.parametrize(
    "fault",
    [
        *("noise", "noise in half", "added noise", "stripes"),
        *("saturated", "saturated at 12 bits", "saturated in a word"),
        *("NaN", "NaN in a word", "zero in half", "filled in half"),
    ],
)
@pytest.mark.parametrize("source", ["raw_lines", "uwa"])
def test_a_bad_band_costs_that_band_and_not_the_ink(fault, source, request):
    one, two = request.getfixturevalue(source)
    cubes = (one, two) if source == "raw_lines" else (one[:, :313], one)
    for cube, verdict in zip(cubes, ("not_differentiated", "mixed_line"), strict=True):
        result = inkml.scan(spoilt(cube, fault))
        assert (result.verdict, result.examined, len(result.bands)) == (verdict, 1, 32)
        assert result.caution.endswith("band 14")


def test_notes_keep_only_the_bands_that_all_of_them_have(uwa, tmp_path):
    np.save(tmp_path / "a.npy", uwa[0][:, :313])
    np.save(tmp_path / "b.npy", spoilt(uwa[0][:, 313:], "noise"))
    (tmp_path / "notes.csv").write_text("cube,pen,writer\na.npy,1,1\nb.npy,2,1\n")
    a, b = (note.pixels for note in cube_set.load_note_table(tmp_path / "notes.csv"))
    assert a.bands.tolist() == b.bands.tolist() == [*range(14), *range(15, 33)]
    assert np.array_equal(a.spectra, np.delete(uwa[0][a.y, a.x], 14, 1))


def test_an_ink_that_differs_in_one_band_keeps_that_band(inks):
    cube = page([[Phrase("the quick brown", inks[1]), Phrase("fox jumps", inks[1])]])[0]
    right = cube[:, 300:, 12]
    right += 0.8 * (np.median(right) - right)
    result = inkml.scan(cube)
    assert (result.verdict, result.caution) == ("mixed_line", None)


def test_glare_over_the_added_words_does_not_leave_a_clean_page(uwa):
    cube = uwa[0].copy()
    cube[uwa[1] == 7] = 255
    result = inkml.scan(cube)
    assert (result.verdict, result.score) == ("unsuitable_image", None)
    assert "saturated" in result.reason

    cube = uwa[0].copy()
    cube[:, 560:][uwa[1][:, 560:] > 0] = 255
    result = inkml.scan(cube)
    assert result.examined == pytest.approx((uwa[1][:, :560] > 0).sum() / (uwa[1] > 0).sum(), abs=0.001)
    assert [box.x0 >= 560 for box in result.unexamined] == [True]


def test_writing_that_the_finder_misses_does_not_leave_a_clean_page(raw_lines, monkeypatch):
    def half_blind(finder, absorption, sees=WritingFinder.probabilities):
        writing, stamp = sees(finder, absorption)
        return writing * (torch.arange(writing.shape[-1]) < 0.45 * writing.shape[-1]), stamp

    monkeypatch.setattr(WritingFinder, "probabilities", half_blind)
    result = inkml.scan(raw_lines[1], device="cpu")
    assert (result.verdict, result.score) == ("insufficient_ink", None)
    assert "of the handwriting was found" in result.reason


def test_regions_in_the_second_ink_carry_the_score(raw_lines):
    clean, altered = map(inkml.scan, raw_lines)
    assert all(-1 < region.score <= clean.score < 0 for region in clean.regions)
    assert {region.score for region in altered.regions if region.ink} == {altered.score}
    assert all(region.score < 0 for region in altered.regions if region.ink == 0)


def test_a_box_of_several_words_is_searched_like_a_page(inks):
    for added in (False, True):
        cube = with_print(inks, added, 0)
        free, boxed = inkml.scan(cube), inkml.scan(cube, regions=[(0, 0, cube.shape[1], cube.shape[0])])
        assert (boxed.verdict, boxed.score, boxed.regions) == (free.verdict, free.score, free.regions)


def test_tight_boxes_give_one_region_each_in_their_order(inks):
    cube, _, words = page([[Phrase("the quick brown", inks[1]), Phrase("fox jumps", inks[3])]])
    boxes = [word.box for word in words[::-1]]
    result = inkml.scan(cube, regions=boxes)
    assert [(region.box, region.ink) for region in result.regions] == list(zip(boxes, [1, 1, 0, 0, 0], strict=True))


@pytest.mark.parametrize(
    ("zones", "verdict", "fields"),
    [
        ({"left": (0, 0.43)}, "not_differentiated", ["not_differentiated"]),
        ({"all": (0, 1), "margin": (0.99, 1)}, "mixed_line", ["mixed_line", "insufficient_ink"]),
        ({"left": (0, 0.43), "right": (0.58, 1)}, "mixed_line", ["multiple_inks", "multiple_inks"]),
        ({"a": (0.58, 0.78), "b": (0.78, 1)}, "not_differentiated", ["not_differentiated", "not_differentiated"]),
        ({"margin": (0.99, 1)}, "insufficient_ink", None),
    ],
)
def test_fields_of_the_real_cube(uwa, zones, verdict, fields):
    scanner = Scanner(fields=[Zone(name, x0, 0, x1, 1) for name, (x0, x1) in zones.items()])
    result = scanner.judge([Task(Page.of(uwa[0]))])[0]
    assert (result.verdict, result.fields and [each.verdict for each in result.fields]) == (verdict, fields)
    if fields:
        assert result.score == max(each.score for each in result.fields if each.score is not None)
    if list(zones) == ["left"]:  # "fox" runs over the zone's edge, and stays whole
        assert np.array_equal((result.ink_map >= 0)[:, :283], uwa[1][:, :283] > 0)
        assert (result.ink_map[:, 283:] == -1).all()

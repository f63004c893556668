from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image

import inkml
from inkml.data.simulated import SCAN_SCALE, Phrase, random_text, write_page
from inkml.data.synthetic import degrade
from inkml.data.synthetic.forms import random_form, with_stamp
from inkml.data.synthetic.samples import simulated_form
from inkml.io.tables import read_regions
from inkml.records import Box
from inkml.writing.detection import Detection
from inkml.writing.lines import assign_lines
from inkml.writing.words import find_words

LABELS = ["Pay to", "The sum of"]


@pytest.fixture(scope="module")
def altered(inks):
    """Blue writing with two words in another blue at the start of its second line."""
    lines = [
        [Phrase("the corner book shop", inks[1])],
        [Phrase("nine thousand", inks[3], 4), Phrase("four hundred", inks[1])],
    ]
    return simulated_form(lines, LABELS)


def ink_at(result, box):
    inks = result.ink_map[box.slices]
    return np.bincount(inks[inks >= 0]).argmax()


@pytest.mark.parametrize("given", [True, False], ids=["boxes", "no boxes"])
def test_added_words_get_their_own_ink(altered, inks, given, device):
    scan, words = altered
    result = inkml.scan(scan, [word.box for word in words] if given else None, device=device, windows=True)
    assert result.verdict == "mixed_line"
    assert [ink_at(result, word.box) for word in words] == [word.phrase.ink == inks[3] for word in words]
    assert {region.line for region in result.regions} == {0, 1}
    assert {window.line for window in result.windows if window.inks == 2} <= {1}
    assert (result.ink_map[:, :300] == -1).all()  # the printed labels


@pytest.mark.parametrize("change", ["jpeg85", "dpi200", "dpi600", "warmer"])
def test_another_capture_gives_the_same_verdict(altered, change):
    assert inkml.scan(degrade.DEGRADATIONS[change](altered[0])).verdict == "mixed_line"


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_every_word_is_found_whichever_way_up_the_page_lies(altered, inks, turns):
    scan, words = altered
    result = inkml.scan(np.rot90(scan, turns))
    upright = replace(result, ink_map=np.rot90(result.ink_map, -turns))
    assert [ink_at(upright, word.box) for word in words] == [word.phrase.ink == inks[3] for word in words]


def test_a_skewed_page_keeps_its_lines(altered):
    turned = Image.fromarray(altered[0]).rotate(7, Image.BICUBIC, expand=True, fillcolor=tuple(altered[0][5, 700]))
    result = inkml.scan(np.asarray(turned))
    assert {(region.line, region.ink) for region in result.regions if region.ink is not None} == {
        (0, 0),
        (1, 0),
        (1, 1),
    }


def test_a_digit_right_against_the_amount_is_split_off(inks):
    sheet, words = write_page(
        [[Phrase("pay the sum of", inks[1])], [Phrase("9", inks[3]), Phrase("4500", inks[1])]],
        SCAN_SCALE,
        np.random.default_rng(1),
    )
    scan, digit, amount = sheet.scan(), words[-2].box, words[-1].box
    top = min(digit.y0, amount.y0) - 5
    scan[top:] = np.roll(np.delete(scan[top:], np.s_[digit.x1 - 2 : amount.x0 + 2], 1), 0, 1)[
        :, np.minimum(np.arange(scan.shape[1]), scan.shape[1] - (amount.x0 - digit.x1) - 5)
    ]
    result = inkml.scan(scan)
    (added,) = [region for region in result.regions if region.ink == 1]
    assert result.verdict == "mixed_line"
    assert abs(added.box.x1 - digit.x1) < 10


def test_three_inks_and_a_signature(inks):
    lines = [[Phrase("one two three four", ink)] for ink in (inks[1], inks[3], inks[6])]
    result = inkml.scan(simulated_form(lines, ["A", "B", "C"])[0])
    assert result.verdict == "multiple_inks"
    assert len({region.ink for region in result.regions} - {None}) == 3
    assert result.score < 0 < result.score_between_lines


def test_a_page_of_200_words_raises_no_more_alarms_than_one_of_10(inks):
    def alarms(lines):
        pages = (
            write_page([[Phrase(random_text(10, rng), ink, n)] for _ in range(lines)], SCAN_SCALE, rng)[0].scan()
            for n, ink in enumerate(inks[::6])
            for rng in [np.random.default_rng([lines, n])]
        )
        return sum(inkml.scan(page).verdict != "not_differentiated" for page in pages)

    assert alarms(20) == alarms(1) == 0


@pytest.mark.parametrize(("change", "cause"), [("grey", "grey"), ("bitonal", "bitonal"), ("dpi100", "pixels wide")])
def test_poor_captures_are_refused_with_the_reason(altered, change, cause):
    result = inkml.scan(degrade.DEGRADATIONS[change](altered[0]))
    assert (result.verdict, result.score) == ("unsuitable_image", None)
    assert cause in result.reason


def test_heavy_compression_is_refused(altered, tmp_path):
    Image.fromarray(altered[0]).save(tmp_path / "a.jpg", quality=20)
    assert "compression" in inkml.scan(tmp_path / "a.jpg").reason


def test_blank_and_printed_pages_have_too_little_ink(inks):
    rng = np.random.default_rng(0)
    printed = simulated_form([[Phrase("i", inks[0])]], ["Pay to the order of"])[0][:150]
    pages = [np.full((600, 800, 3), 255, np.uint8), rng.normal(235, 3, (600, 800, 3)).astype(np.uint8), printed]
    forms = [
        (random_form(900, 1300, rng) * 240 + rng.normal(0, 2, (900, 1300, 3))).clip(0).astype(np.uint8)
        for _ in range(6)
    ]
    forms += [with_stamp(form, Box(200, 200, 1100, 700), rng) for form in forms]
    assert {inkml.scan(page).verdict for page in pages} == {"insufficient_ink"}
    verdicts = [inkml.scan(form).verdict for form in forms]  # a large italic or a pictogram can pass for handwriting
    assert not {"mixed_line", "multiple_inks", "error"} & set(verdicts)
    assert verdicts.count("not_differentiated") <= 2


def test_a_stamp_across_the_writing_is_no_second_ink_and_hides_none_beside_it(altered, inks):
    lines = [[Phrase("the corner book shop", inks[1])], [Phrase("four hundred and ten only", inks[1])]]
    scan, words = simulated_form(lines, LABELS)
    results = [inkml.scan(with_stamp(scan, word.box, np.random.default_rng(n))) for n, word in enumerate(words)]
    assert sum(result.verdict == "mixed_line" for result in results) <= 1
    assert any("stamp" in (result.caution or "") for result in results)
    assert inkml.scan(scan).caution is None
    assert inkml.scan(with_stamp(altered[0], altered[1][-1].box, np.random.default_rng(0))).verdict == "mixed_line"


@pytest.mark.parametrize("model", ["default", "paper_mlp"])
def test_compare_is_the_same_in_either_order(altered, model, device):
    scan, words = altered
    a, b = scan[words[1].box.slices], (scan, words[5].box)
    assert inkml.compare(a, b, model, device=device) == inkml.compare(b, a, model, device=device)


def test_likelihood_ratios_are_bounded_and_only_given_where_calibrated(altered):
    scan, words = altered
    same, other, word = (scan[words[at].box.slices] for at in (2, 5, 1))
    assert (inkml.compare(word, same).verdict, inkml.compare(word, other).verdict) == (
        "not_differentiated",
        "differentiated",
    )
    assert inkml.compare(word, same).log10_lr < 0 < inkml.compare(word, other).log10_lr <= np.log10(91) + 1e-4
    red = inkml.compare(word, same[..., ::-1])
    assert (red.verdict, red.log10_lr) == ("differentiated", None)
    assert inkml.compare(word, other, "paper_mlp").log10_lr is None
    assert inkml.compare(word, scan[-30:, :60]).verdict == "insufficient_ink"


def test_the_callers_autocast_and_generator_are_left_out_of_it(altered):
    expected, state = inkml.scan(altered[0]), torch.get_rng_state()
    with torch.autocast("cpu"):
        assert inkml.scan(altered[0]) == expected
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("array", "regions", "cause"),
    [
        (np.zeros((2, 3, 4, 5)), None, r"\[2, 3, 4, 5\]"),
        (np.zeros((0, 5, 3)), None, "empty"),
        (np.full((9, 9, 3), np.nan), None, "NaN"),
        (np.zeros((50, 50, 3), np.uint8), [(0, 0, 60, 20)], "outside the 50 x 50 page"),
        (np.zeros((50, 50, 3), np.uint8), [(30, 0, 10, 20)], "x0 < x1"),
    ],
)
def test_bad_input(array, regions, cause):
    with pytest.raises(inkml.InputError, match=cause):
        inkml.scan(array, regions)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("notesA1", "mixed_line"),
        ("notesB1", "not_differentiated"),
        ("graph-paper-ink-only", "multiple_inks"),
        ("phone-dense", "not_differentiated"),
        ("phone-page", "not_differentiated"),
    ],
)
def test_real_notes(real_data, name, verdict):
    result = inkml.scan(real_data / f"notes/{name}.jpg")
    assert result.verdict == verdict
    if name.startswith("graph"):  # felt tip, red, black and green, though training has no red or green pen
        assert len({region.ink for region in result.regions} - {None}) == 4


def test_real_cheques_are_flagged_with_word_boxes_and_with_none(real_data):
    """The shipped weights have seen these cheques: this guards the path, and measures no accuracy."""
    table = read_regions(real_data / "idrbt/words.csv")
    paths = sorted(table)[::6]
    boxed, searched = (list(inkml.scan_many(paths, each)) for each in (real_data / "idrbt/words.csv", None))
    kept = [[each.box for each in result.regions] == table[path][1] for path, result in zip(paths, boxed, strict=True)]
    assert kept.count(False) <= 1  # a box is split where it shows a change of ink, and one of these pens skips
    for results in (boxed, searched):
        assert sum(result.verdict == "mixed_line" for result in results) >= 0.8 * len(paths)


def test_a_few_scattered_words_do_not_line_up_at_a_slope(inks):
    lines = [[Phrase("2017", inks[6])], [Phrase("thousand", inks[1])], [Phrase("sixty", inks[1])]]
    scan = write_page(lines, SCAN_SCALE, np.random.default_rng(0), 2200)[0].scan()
    for rows, shift in ((np.s_[:150], 1600), (np.s_[150:270], 800)):
        scan[rows] = np.roll(scan[rows], shift, 1)
    result = inkml.scan(scan)
    assert (result.verdict, len({region.line for region in result.regions})) == ("multiple_inks", 3)


def test_digits_in_a_row_of_boxes_are_found(inks):
    sheet, words = write_page(
        [[Phrase("pay ten only", inks[6])], [Phrase("2 5 0 1 7", inks[6])]], SCAN_SCALE, np.random.default_rng(0)
    )
    scan, digits = sheet.scan(), [word.box for word in words[3:]]
    top, bottom = digits[0].y0 - 14, digits[0].y1 + 14
    for box, after in pairwise(digits):
        scan[top:bottom, (box.x1 + after.x0) // 2 - 1 : (box.x1 + after.x0) // 2 + 1] = 60
    scan[[top, top + 1, bottom, bottom + 1], 10 : digits[-1].x1 + 15] = 60
    result = inkml.scan(scan)
    assert result.verdict == "not_differentiated"
    assert [ink_at(result, box) for box in digits] == [0] * 5


def test_a_mark_far_along_the_same_row_is_in_another_line():
    logo, date, beside = Box(0, 0, 100, 100), Box(1500, 0, 1900, 100), Box(2000, 0, 2200, 100)
    first, second, third = assign_lines([logo, date, beside])
    assert first != second == third


@pytest.mark.parametrize(("level", "lefts"), [(125, [100, 135]), (80, [135])])
def test_a_doubtful_mark_is_taken_only_right_beside_sure_handwriting_and_print_never(level, lefts):
    marks, probability = np.zeros((60, 600), bool), np.full((60, 600), level, np.uint8)
    for left in (100, 135, 145, 155, 500):
        marks[20:44, left : left + 3] = True
    probability[:, 130:160] = 252
    layout = find_words(Detection(np.zeros((60, 600, 3)), marks, probability, marks * np.uint8(180), marks & False))
    assert layout.corners[layout.words[:, 0], 0].tolist() == lefts
    assert layout.is_sure.all()


def test_the_demos_added_digit_is_found(samples):
    regions = inkml.scan(samples / "simulated-scan-with-addition.png").regions
    assert [region.ink for region in regions if region.line == 2] == [1, 0]


def test_a_page_whose_only_marks_are_likelier_print_has_no_words():
    marks, probability = np.zeros((60, 200), bool), np.full((60, 200), 40, np.uint8)
    marks[20:44, 100:108], probability[:, :102] = True, 200
    layout = find_words(Detection(np.zeros((60, 200, 3)), marks, probability, marks * np.uint8(180), marks & False))
    assert not len(layout.line)

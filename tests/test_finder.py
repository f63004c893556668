"""The handwriting finder: what it is shown, what it learns from, and how it is trained."""

import json
import re
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

import inkml
from inkml.data.finder_labels import PRINT, WRITING, finder_pages, handwritten_page, printed_page
from inkml.data.finder_mistakes import mistakes_of
from inkml.data.labelled_pages import LabelledPage, LabelledWord
from inkml.data.simulated import SCAN_SCALE, Phrase, write_page
from inkml.data.synthetic.degrade import rescale
from inkml.data.synthetic.samples import simulated_form
from inkml.models.writing_finder import FusedConvolution, WritingFinder, load_finder, read_finder
from inkml.records import Box
from inkml.training.writing_finder import FinderDataModule, FinderModule
from inkml.writing.detection import _with_page_prior, detect_writing, writing_maps
from inkml.writing.scale import choose_shrink, shrunk, thin_stroke_width
from inkml.writing.sheet import darkness_of, flatten, marks_of
from inkml.writing.words import SURE_IF_LONG

CPU = torch.device("cpu")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|exists and is not empty|no `val_dataloader)")


@pytest.fixture(scope="module")
def form(inks):
    """A filled-in form, and its words."""
    lines = ("the corner book shop", "four hundred only", "nine pounds ten")
    return simulated_form([[Phrase(text, inks[1], 1)] for text in lines], ["Pay to", "The sum of", "In figures"])


@pytest.fixture(scope="module")
def notes(inks, tmp_path_factory):
    """A folder of handwritten pages."""
    folder, rng = tmp_path_factory.mktemp("pages") / "archive", np.random.default_rng(0)
    folder.mkdir()
    for number in range(3):
        lines = [[Phrase("pay six ten", inks[number], number)]] * 2
        Image.fromarray(write_page(lines, SCAN_SCALE, rng)[0].scan()).save(folder / f"{number}.png")
    return folder


def found_on(rgb):
    page = detect_writing([np.ascontiguousarray(rgb)], partial(writing_maps, load_finder("default", CPU)))[0]
    return page.marks & (page.probability > 127), page.marks


@pytest.mark.parametrize("width", [2, 4, 7, 12])
def test_stroke_width_is_that_of_the_thin_strokes(width):
    page = np.full((900, 1300, 3), 235, np.uint8)
    for x in range(100, 1200, 90):
        page[100:500, x : x + width] = 60
    page[600:800, 100:1200].reshape(200, -1, 55, 3)[:, :, :28] = 20  # heavy print, with several times the area
    page[:, :40] = 30  # the desk
    assert thin_stroke_width(page) == pytest.approx(width, abs=0.1)
    assert {thin_stroke_width(each) for each in (page[::-1], page[:, ::-1], np.rot90(page))} == {
        thin_stroke_width(page)
    }


def test_a_finer_scan_is_shrunk_more(form):
    shrinks = [choose_shrink(rescale(form[0], factor)) for factor in (0.5, 1, 2)]
    assert shrinks[0] == 1
    assert shrinks[1] == 2
    assert shrinks[2] in (3, 4)


def test_hairlines_do_not_set_the_scale(form):
    squared = np.tile(form[0], (3, 2, 1))
    squared[::30] = squared[:, ::30] = 60
    assert thin_stroke_width(squared) < 1.5
    assert choose_shrink(squared) == 2


@pytest.mark.parametrize("shape", [(3, 3), (5, 301), (200, 98)])
def test_a_page_shrinks_to_the_means_of_its_squares(shape):
    page, (rows, columns) = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), np.array(shape) // 3
    squares = page[: 3 * rows, : 3 * columns].reshape(rows, 3, columns, 3, 3)
    np.testing.assert_array_equal(shrunk(page, 3), squares.mean((1, 3)).round())


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (17, 33)])
def test_tiny_pages_flatten(shape):
    assert not found_on(np.full((*shape, 3), 200, np.uint8))[0].any()


def test_a_pages_result_is_the_same_in_any_batch(form, each_device):
    dense = flatten(form[0], CPU).absorption[:, 40:240, 100:400]
    sparse = dense * (torch.arange(300) < 110) * (torch.arange(200) > 110)[:, None]
    batch, finder = torch.stack([dense, sparse, 0 * dense, dense.flip(2)]), load_finder("default", each_device)
    together = torch.stack(finder.probabilities(batch.to(each_device)), 1).cpu()
    alone = [torch.stack(load_finder("default", CPU).probabilities(page)) for page in batch]
    torch.testing.assert_close(together, torch.stack(alone), atol=1e-4, rtol=0)
    assert together[1, 0].max() > 0.9
    assert not together[2].any()


def test_the_convolutions_as_products_are_convolutions():
    layers = [each for each in load_finder("default", CPU).modules() if isinstance(each, FusedConvolution)]
    assert len(layers) == 16
    for layer in layers:
        x = torch.randn(2, layer.convolution.in_channels, 10, 14, generator=torch.Generator().manual_seed(0))
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            torch.testing.assert_close(layer.as_product(x), layer.convolution(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 16, 16), (2, 16, 48), (1, 48, 16), (2, 64, 96)])
def test_the_finder_gives_the_same_with_its_convolutions_as_products(shape, monkeypatch):
    finder = load_finder("default", CPU)
    x = torch.rand(shape[0], 3, *shape[1:], generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        expected = finder(x)
        monkeypatch.setattr(FusedConvolution, "forward", FusedConvolution.as_product)
        monkeypatch.setattr(torch.nn.Conv2d, "forward", None)
        torch.testing.assert_close(finder(x), expected, atol=1e-3, rtol=1e-4)


def test_skipping_blank_paper_and_working_in_strips_change_next_to_nothing(form, monkeypatch):
    absorption = torch.nn.functional.pad(flatten(form[0], CPU).absorption, (0, 0, 400, 150))
    marks, finder = marks_of(darkness_of(absorption)), load_finder("default", CPU)
    skipped = finder.probabilities(absorption)[0]
    monkeypatch.setattr("inkml.models.writing_finder.WORTH_PACKING", 0)
    whole = finder.probabilities(absorption)[0]
    monkeypatch.setattr("inkml.models.writing_finder.STRIP_PIXELS", 1)
    assert not skipped[:200].any()
    assert (skipped - whole)[marks].abs().mean() < 0.005
    torch.testing.assert_close(finder.probabilities(absorption)[0], whole, atol=1e-4, rtol=0)


def test_a_page_takes_few_operations_and_host_waits(form, standin, count_work):
    finder = load_finder("default", standin)
    work = count_work(lambda: finder.probabilities(flatten(form[0], standin).absorption))
    assert work.operations <= 350
    assert work.waits <= 2


@pytest.fixture
def blinded(monkeypatch):
    """The finder sees no handwriting in the lower half of a page."""
    probabilities = WritingFinder.probabilities

    def upper_half(self, absorption):
        writing, stamps = probabilities(self, absorption)
        writing[..., writing.shape[-2] // 2 :, :] = 0
        return writing, stamps

    monkeypatch.setattr(WritingFinder, "probabilities", upper_half)


@pytest.mark.parametrize(("written", "is_raised"), [(0.2, False), (0.9, True)])
def test_a_doubtful_mark_gains_only_on_a_page_of_mostly_handwriting(written, is_raised):
    probability = np.where(np.arange(1000) < 1000 * written, 255, 0).astype(np.uint8)[None]
    probability[0, -3:-1] = 127, 128
    raised = _with_page_prior(probability, np.arange(1000)[None] % 7 > 0, np.full((1, 1000), 200, np.uint8))[0]
    assert raised[-3] < 255 * SURE_IF_LONG
    assert raised[-2] == (round(255 * 10 * 128 / (10 * 128 + 127)) if is_raised else 128)
    assert (raised[0], raised[-1]) == (255, 0)


def test_print_does_not_count_as_unexamined(form):
    result = inkml.scan(form[0])
    assert result.verdict == "not_differentiated"
    assert result.examined > 0.95


@pytest.mark.usefixtures("blinded")
def test_a_page_that_the_finder_half_missed_is_not_judged(form):
    result, middle = inkml.scan(form[0]), len(form[0]) // 2
    assert (result.verdict, result.score) == ("insufficient_ink", None)
    assert f"{result.examined:.0%} of the handwriting" in result.reason
    assert 0.25 < result.examined < 0.5
    boxed = np.zeros(form[0].shape[:2], bool)
    for box in result.unexamined:
        boxed[box.slices] = True
    for word in form[1]:
        assert (boxed[word.box.slices].mean() > 0.5) == (word.box.y1 > middle + 30)


@pytest.mark.usefixtures("blinded")
def test_only_what_lies_in_the_boxes_or_fields_counts(form):
    first_line = Box.around([word.box for word in form[1][:4]])
    for limit in ({"regions": [first_line]}, {"fields": {"payee": (0, 0, 1, first_line.y1 / len(form[0]))}}):
        result = inkml.scan(form[0], **limit)
        assert result.verdict == "not_differentiated"
        assert result.examined > 0.95


@pytest.mark.usefixtures("blinded")
def test_a_difference_stands_however_little_was_examined(inks):
    lines = [
        [Phrase("the corner book", inks[1]), Phrase("shop", inks[7])],
        *[[Phrase("four hundred only", inks[1])]] * 2,
    ]
    result = inkml.scan(simulated_form(lines, [])[0])
    assert result.verdict == "mixed_line"
    assert result.examined < 0.5


@pytest.mark.parametrize("name", ["cvl/0003-1.png", "hajek/page02.jpg"])
def test_real_pages_that_it_never_trained_on_are_examined(real_data, name):
    result = inkml.scan(real_data / "collections" / name)
    assert result.examined > 0.9
    assert len(result.regions) >= 5
    assert "stamp" not in (result.caution or "")


def test_crowded_lines_are_not_taken_for_a_page_on_its_side(real_data):
    page = np.asarray(Image.open(real_data / "collections/kalapa/100.jpg"))
    found = detect_writing([page, np.rot90(page).copy()], partial(writing_maps, load_finder("default", CPU)))
    assert [each.sideways for each in found] == [False, True]


def test_a_mirror_or_a_half_turn_hardly_changes_what_is_found(real_data):
    page = np.asarray(Image.open(real_data / "collections/cvl/0001-1.png").convert("RGB"))[:600, 600:1800]
    found, marks = found_on(page)
    assert found.sum() > 0.97 * marks.sum()
    for axes in (1, (0, 1)):
        assert (np.flip(found_on(np.flip(page, axes))[0], axes) != found).sum() < 0.02 * marks.sum()


def test_the_finder_carries_gradients_and_exports():
    finder, tile = read_finder("default"), torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    finder(tile.requires_grad_())[0].sum().backward()
    assert tile.grad.abs().sum() > 0
    assert all(each.grad is not None for each in finder.parameters())
    exported, other = torch.export.export(finder, (tile.detach(),)).module(), tile.detach().flip(3)
    torch.testing.assert_close(exported(other), finder(other))


@pytest.mark.parametrize("copies", [1, 4], ids=["alone", "with its blank form"])
def test_handwriting_outside_the_boxes_is_not_learnt_as_print(form, inks, tmp_path, copies):
    texts = ("march", "seven", "quick", "below")
    pages = []
    for number, text in enumerate(texts[:copies]):
        lines = [[Phrase("the corner book shop", inks[1], number)], [Phrase(text, inks[1], number)], []]
        rgb, (*boxed, date) = simulated_form(lines, ["Pay to", "Date", "Account 40213"], number)
        Image.fromarray(np.pad(rgb, ((0, 0), (0, 1500 - rgb.shape[1]), (0, 0)), "edge")).save(tmp_path / f"{text}.png")
        pages.append(LabelledPage(tmp_path / f"{text}.png", "", [LabelledWord(w.box, "a", "", "") for w in boxed], []))
    pixels = finder_pages(pages)[-1].pixels
    dark, labels = pixels[..., 1] > 100, pixels[..., 3]
    above_rule = np.s_[date.box.y0 // 2 : date.box.y1 // 2 - 6, date.box.x0 // 2 : date.box.x1 // 2]
    assert (labels[above_rule][dark[above_rule]] == PRINT).mean() < 0.05
    assert ((labels[:50][dark[:50]] == PRINT).mean() > 0.9) == (copies > 1)  # the heading


def test_an_unlabelled_pages_rules_are_print_and_the_rest_is_handwriting(inks):
    sheet = write_page([[Phrase("the corner book shop", inks[1], 1)]] * 3, SCAN_SCALE, np.random.default_rng(0))[0]
    rules = np.zeros(sheet.cover.shape, np.uint8)
    for y in range(70, len(rules) - 30, 90):
        cv2.line(rules, (0, y), (rules.shape[1], y + 25), 1, 2)
    page = handwritten_page(sheet.scan((1 - 0.8 * rules[..., None]) * (0.93, 0.9, 0.8)))
    pen, rule = (
        cv2.resize(np.float32(each), page.pixels.shape[1::-1], None, 0, 0, cv2.INTER_AREA)
        for each in (sheet.cover, rules)
    )
    labels = page.pixels[..., 3]
    assert (labels[(pen > 0.8) & (rule == 0)] == WRITING).mean() > 0.9
    assert (labels[(rule > 0.8) & (pen == 0)] == PRINT).mean() > 0.8
    assert not (labels[(rule > 0.8) & (pen == 0)] == WRITING).any()
    assert sum((word.max(2) > 100).sum() for word in page.words) > 0.7 * (sheet.cover > 0.5).sum()


def test_same_seed_same_weights_with_workers_or_resumed(notes, tmp_path):
    def fit(workers=0, seed=0, resume=None):
        data = FinderDataModule(
            handwriting=notes, forms=2, tiles_per_step=1, steps_per_epoch=2, seed=seed, workers=workers
        )
        keeper = pl.callbacks.ModelCheckpoint(tmp_path / str(seed), "{step}", save_top_k=-1)
        module = FinderModule("default", learning_rate=0.001)
        pl.Trainer(max_steps=4, callbacks=[keeper], num_sanity_val_steps=0, **QUIET).fit(module, data, ckpt_path=resume)
        return module.state_dict()

    def same(a, b):
        return all(torch.equal(a[name], b[name]) for name in a)

    unbroken = fit()
    assert same(unbroken, fit(workers=2, resume=tmp_path / "0/step=2.ckpt"))
    assert not same(unbroken, fit(seed=1))
    loaded = FinderModule.load_from_checkpoint(tmp_path / "0/step=4.ckpt")
    assert same(unbroken, loaded.state_dict())
    assert loaded.hparams.learning_rate == 0.001


def test_a_new_finder_learns_the_batch_that_it_is_given(notes):
    batch, module = (
        FinderDataModule(handwriting=notes, forms=2, tiles_per_step=2).val_dataloader().dataset[0],
        FinderModule(),
    )
    losses = []
    record = pl.callbacks.LambdaCallback(on_train_batch_end=lambda *call: losses.append(call[2]["loss"].item()))
    trainer = pl.Trainer(max_steps=20, callbacks=[record], enable_checkpointing=False, **QUIET)
    trainer.fit(module, torch.utils.data.DataLoader([batch] * 20, batch_size=None))
    assert losses[-1] < 0.6 * losses[0]


def test_a_run_on_folders_alone_reports_on_held_out_pages(notes, form, run, tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    monkeypatch.delenv("INKML_DATA", raising=False)
    (tmp_path / "blank").mkdir()
    for number in range(3):
        Image.fromarray(form[0][:, : 320 - number]).save(tmp_path / f"blank/{number}.png")  # its printed labels
    brief = ["finder.forms=2", "finder.steps=1", "finder.tiles_per_step=2", f"hydra.run.dir={tmp_path}/run"]
    folders = [f"finder.handwriting=[{notes}]", f"finder.printed=[{tmp_path}/blank]"]
    assert run("train", "experiment=finder", "finder.init=default", *folders, *brief)[0] == 0
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    assert results["held_out"]["pages"] == 2
    assert results["held_out_before"]["handwriting_found"] > 0.95
    assert results["held_out_before"]["print_taken"] < 0.05
    assert results["held_out_by_paper"]["blank"]["handwriting_found"] is None


def test_the_docs_own_trainer(notes, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("archive").symlink_to(notes)
    Image.fromarray(form[0]).save("form.png")
    rows = [f"form.png,{','.join(map(str, word.box))},a" for word in form[1]]
    Path("words.csv").write_text("\n".join(["image,x0,y0,x1,y1,pen", *rows]))
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/finder.md").read_text(), re.DOTALL)[1]
    exec(code.replace("1500", "2").replace("forms=500", "forms=2, tiles_per_step=2"), {})
    before, after = (read_finder(name).head.weight for name in ("default", "finder.safetensors"))
    assert 0 < (after - before).abs().max() < 0.01


def test_mistakes_are_where_the_finder_and_the_labels_disagree(inks):
    sheet, words = write_page([[Phrase("the corner book shop", inks[6], 1)]], SCAN_SCALE, np.random.default_rng(0))
    finder, (x0, y0, x1, y1) = read_finder("default"), Box.around(word.box for word in words)
    bold = cv2.erode(sheet.scan(), np.ones((2, 2)))
    assert not mistakes_of(finder, [handwritten_page(bold)])
    places = 2 * np.array([each.place for each in mistakes_of(finder, [printed_page(bold)])])
    assert len(places) and ((places > (x0, y0)) & (places < (x1, y1))).all()


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_printed_currency_sign_against_the_amount_is_no_word(real_data, mirrored):
    """These cheques trained the finder. The sign is their only bold black mark in the amount's box."""
    for path in sorted((real_data / "idrbt/images").glob("Cheque309*"))[::6]:
        rgb = np.asarray(Image.open(path))
        sign = np.zeros(rgb.shape[:2], np.uint8)
        sign[410:500, 1670:1745] = cv2.erode((rgb[410:500, 1670:1745].max(2) < 50).view(np.uint8), np.ones((5, 5)))
        rgb, sign = (each[:, ::-1] if mirrored else each for each in (rgb, sign > 0))
        assert sign.any() and (inkml.scan(rgb).ink_map[sign] >= 0).mean() < 0.1, path.name

"""The batched predictor: what it accepts, what it costs a device, and that a batch changes nothing."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import inkml
from inkml.data.simulated import SCAN_SCALE, Phrase, random_text, write_page
from inkml.data.synthetic.samples import simulated_form
from inkml.features.word import Word
from inkml.models import weights
from inkml.models.ink_encoder import InkEncoder
from inkml.records import Box


@pytest.fixture(scope="module")
def form(inks):
    lines = [
        [Phrase("the corner shop", inks[1])],
        [Phrase("nine thousand", inks[3], 4), Phrase("four hundred", inks[1])],
    ]
    return simulated_form(lines, ["Pay to", "The sum of"])


@pytest.fixture(scope="module")
def line(inks):
    return write_page([[Phrase("ten", inks[3]), Phrase("six four", inks[1])]], SCAN_SCALE, np.random.default_rng(0))


def outcome(result):
    return result.verdict, result.score, result.score_between_lines, result.regions


def test_every_kind_of_page_gives_what_its_file_gives(line, tmp_path):
    pixels = line[0].scan()
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    first = torch.from_numpy(pixels).permute(2, 0, 1)
    pages = [path.read_bytes(), io.BytesIO(path.read_bytes()), Image.fromarray(pixels).convert("RGBA"), first / 255]
    expected = outcome(inkml.scan(path))
    assert expected[0] == "mixed_line"
    assert [outcome(each) for each in inkml.scan_many([path, *pages])] == [expected] * 5
    assert [outcome(each) for each in inkml.Scanner()(torch.stack([first, first]))] == [expected] * 2
    assert outcome(inkml.scan(pages[2])) == expected
    a, b = (word.box for word in line[1][:2])
    assert inkml.compare((pages[0], a), (pages[3], b)) == inkml.compare((path, a), (path, b))


def test_a_result_does_not_depend_on_the_rest_of_its_batch(form, line, each_device, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)  # for the steps on the host
    scanner, blank = inkml.Scanner(device=each_device), np.full((200, 300, 3), 250, np.uint8)
    pages = [form[0], b"not a picture", line[0].scan().astype(np.uint16) * 257, blank]
    together = scanner(pages)
    assert [each.verdict for each in together] == ["mixed_line", "error", "mixed_line", "insufficient_ink"]
    for page, result in list(zip(pages, together, strict=True))[::2]:
        (alone,) = scanner([page])
        assert result.score == pytest.approx(alone.score, abs=2e-3)
        assert [(each.box, each.ink) for each in result.regions] == [(each.box, each.ink) for each in alone.regions]


def test_threads_share_a_scanner(form, line):
    scanner, pages = inkml.Scanner(), [form[0], line[0].scan()] * 2
    with ThreadPoolExecutor(4) as pool:
        assert [result for (result,) in pool.map(scanner, pages)] == scanner(pages[:2]) * 2


def test_weights_are_hashed_once(line, monkeypatch):
    page = line[0].scan()
    expected = inkml.scan(page).model
    monkeypatch.setattr(weights, "fingerprint", None)
    monkeypatch.setattr("inkml.scanner.predictor.hashlib", None)
    assert inkml.scan(page).model == expected


@pytest.mark.parametrize("kind", ["form", "cheque", "120 words"])
def test_a_page_takes_few_operations_and_waits(kind, form, inks, request, count_work, standin):
    page, rng, limits = form[0], np.random.default_rng(0), (1500, 15)
    if kind == "cheque":
        page = request.getfixturevalue("real_data") / "idrbt/images/Cheque083654.jpg"
    elif kind == "120 words":
        lines = [[Phrase(random_text(10, rng), inks[1])] for _ in range(12)]
        page, limits = write_page(lines, SCAN_SCALE, rng)[0].scan(), (3000, 30)
    scanner = inkml.Scanner(device=standin)
    work = count_work(lambda: scanner([page]))
    assert work.result[0].score is not None
    assert work.operations <= limits[0]
    assert work.waits <= limits[1], work.waited_at


def test_a_batch_shares_its_operations(line, count_work, standin):
    scanner, page = inkml.Scanner(device=standin), line[0].scan()
    one, six = (count_work(lambda count=count: scanner([page] * count)) for count in (1, 6))
    assert six.operations < 3 * one.operations


def test_a_box_around_several_words_is_searched(form, inks):
    page, words = form
    fields = [Box.around(word.box for word in words if word.line == number).grown(9, page.shape) for number in (0, 1)]
    result = inkml.scan(page, [fields[0], fields[1]._replace(x0=10)])  # with the printed label
    assert result.verdict == "mixed_line"
    assert result.regions[0].box == fields[0]
    added = [region.box for region in result.regions if region.ink == 1]
    assert np.abs(np.subtract(added, [word.box for word in words[3:5]])).max() < 10
    assert min(region.box.x0 for region in result.regions) > 300


def test_word_boxes_give_one_region_each_in_their_order(form, inks):
    page, words = form
    boxes = [*(word.box for word in words[::-1]), Box(0, 0, 30, 20), words[0].box]
    result = inkml.scan(page, boxes)
    assert [region.box for region in result.regions] == boxes
    assert [region.ink for region in result.regions] == [*(word.phrase.ink == inks[3] for word in words[::-1]), None, 0]


def test_any_ink_in_a_box_counts_where_the_finder_sees_no_handwriting(form):
    page, words = form
    printed = Box(30, words[0].box.y0, 160, words[0].box.y1)
    result = inkml.scan(page, [printed, *(word.box for word in words[:3])])
    assert [region.ink for region in result.regions] == [1, 0, 0, 0]


@given(data=st.data())
def test_any_part_of_a_page_with_any_boxes_and_fields_gives_a_sound_record(form, data):
    def box(shape):
        x0, y0 = (data.draw(st.integers(0, side - 1)) for side in shape[1::-1])
        return Box(x0, y0, data.draw(st.integers(x0 + 1, shape[1])), data.draw(st.integers(y0 + 1, shape[0])))

    page = np.rot90(form[0][box(form[0].shape).grown(data.draw(st.sampled_from([0, 90, 400])), form[0].shape).slices])
    page = np.rot90(page, data.draw(st.sampled_from([-1, -1, 0])))
    boxes = [box(page.shape) for _ in range(data.draw(st.integers(0, 3)))] or None
    fields = data.draw(st.sampled_from([None, {"a": (0, 0, 0.5, 1), "b": (0.5, 0, 1, 1)}]))
    result = inkml.scan(Image.fromarray(page), boxes, fields=fields)
    assert json.loads(result.to_json())["verdict"] != "error"
    assert (result.score is None) == (result.reason is not None)
    if result.score is not None:
        assert set(np.unique(result.ink_map)) >= {region.ink for region in result.regions} - {None}
        assert result.score <= 0 or len(np.unique(result.ink_map)) > 2


@pytest.mark.parametrize("model", ["default", "paper_mlp"])
def test_embeddings_do_not_depend_on_the_batch(form, model):
    crops, scanner = [form[0][word.box.slices] for word in form[1]], inkml.Scanner(model)
    embedded = scanner.embed(crops)
    assert embedded.ndim == 2 and len(embedded) == len(crops)
    torch.testing.assert_close(scanner.embed(crops[3:4]), embedded[3:4], atol=1e-4, rtol=1e-4)
    if model == "default":
        assert torch.cdist(embedded, embedded)[3].argsort()[1] == 4


def test_a_words_embedding_is_that_of_its_pieces_sums(form):
    model = weights.load_model("default")
    features, pixels = InkEncoder.describe([Word.of(form[0][form[1][1].box.slices])])
    parts = [(features[None, :, :256].float(), pixels[None] / 3), (features[None, :, 256:].float(), pixels[None] / 1.5)]
    summed = model.embed_sums(sum(model.sums(*part) for part in parts))
    torch.testing.assert_close(summed, model.embed_each(features[None].float(), pixels[None]), atol=1e-4, rtol=1e-4)


def test_the_encoder_carries_gradients_and_exports(form):
    model = weights.load_model("default")
    words, pairs = (
        InkEncoder.describe([Word.of(form[0][word.box.slices]) for word in form[1][2:5]]),
        torch.eye(2).long(),
    )
    model(words, pairs).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())
    exported = torch.export.export(model, (words, pairs)).module()
    torch.testing.assert_close(exported(words, pairs), model.log_lr(words, pairs))

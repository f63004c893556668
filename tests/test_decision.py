"""Deciding a page: its own noise, fields, scores, and fitting the decision."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import mahalanobis

import inkml
from inkml.data.simulated import SCAN_SCALE, Phrase, random_text, write_page
from inkml.data.synthetic import nuisances
from inkml.features.ink_profile import PROFILE
from inkml.models.weights import load_model, read_weights, shipped_decision
from inkml.records import Box
from inkml.scans.spread import page_spread, squared_lengths
from inkml.training.decision import FALSE_ALARMS, Bag, fit_bags


def page_of(lines, seed=0):
    sheet, words = write_page(lines, SCAN_SCALE, np.random.default_rng(seed))
    return sheet.scan(), words


@pytest.fixture(scope="module")
def one_pen(inks):
    rng = np.random.default_rng(0)
    return page_of([[Phrase(random_text(5, rng), inks[1], hand)] for hand in (0, 3, 5)])


@pytest.fixture(scope="module")
def form(inks):
    """A payee, an amount with an addition, a note that is wholly in a third pen, and a clerk's word beside a name."""
    lines = [
        [Phrase("the corner book shop", inks[1])],
        [Phrase("nine thousand", inks[3], 4), Phrase("four hundred and ten", inks[1])],
        [Phrase("for rent", inks[6])],
        [Phrase("the tenant", inks[1]), Phrase("seen", inks[6])],
    ]
    page, words = page_of(lines)
    rows = [Box.around(word.box for word in words if word.line == number) for number in range(4)]
    zones = {name: (0, box.y0 / len(page), 1, box.y1 / len(page)) for name, box in zip("abcd", rows, strict=True)}
    return page, words, zones


def test_words_that_alternate_between_two_inks_do_not_pass_for_noise(inks):
    rng = np.random.default_rng(0)
    page, words = page_of([[Phrase(random_text(1, rng), inks[(1, 6)[n % 2]]) for n in range(7)] for _ in range(4)])
    result = inkml.scan(page)
    found = [np.bincount((own := result.ink_map[word.box.slices])[own >= 0]).argmax() for word in words]
    assert result.verdict == "mixed_line"
    assert len({(word.phrase.ink.name, ink) for word, ink in zip(words, found, strict=True)}) == len(set(found)) == 2


@pytest.mark.parametrize("nuisance", ["highlighted", "struck_out"])
def test_what_befalls_one_ink_is_no_second_ink(one_pen, nuisance):
    """The lines are in three hands, too."""
    page, words = one_pen
    rngs = [np.random.default_rng(seed) for seed in range(3)]
    pages = [getattr(nuisances, nuisance)(page, words[rng.integers(len(words))].box, rng) for rng in rngs]
    assert [each.verdict for each in inkml.Scanner()(pages)] == ["not_differentiated"] * 3


def test_a_highlighter_over_part_of_a_real_word_is_no_second_ink(real_data):
    scanner, verdicts = inkml.Scanner(), []
    for number in range(0, 60, 2):
        page = np.asarray(Image.open(real_data / f"collections/cinnamon/{number:04}.jpg"))
        (before,), rng = scanner([page]), np.random.default_rng(number)
        if before.verdict == "not_differentiated":
            box = before.regions[rng.integers(len(before.regions))].box
            band = box._replace(y0=(2 * box.y0 + box.y1) // 3, y1=(box.y0 + 2 * box.y1) // 3 + 10)
            verdicts += [scanner([nuisances.highlighted(page, band, rng)])[0].verdict]
    assert len(verdicts) > 25 and verdicts.count("mixed_line") <= 1


@pytest.mark.parametrize("tint", [(0.55, 0.55, 0.6), (1, 0.98, 0.45)], ids=["shadow", "highlighter"])
def test_an_edge_through_the_middle_of_a_word_is_no_second_ink(one_pen, tint):
    page, words = one_pen
    pages = []
    for box in (word.box for word in words[1::4]):
        cover = 0.5 + 0.5 * np.tanh((np.arange(page.shape[1]) - (box.x0 + box.x1) / 2) / 12)[:, None]
        pages.append((page * (1 - cover * (1 - np.array(tint)))).astype(np.uint8))
    assert [each.verdict for each in inkml.Scanner()(pages)] == ["not_differentiated"] * len(pages)


def test_a_hue_that_drifts_over_the_page_is_no_step(one_pen):
    page = one_pen[0].astype(float)
    page[..., 2] += (page[:5, :, 2].mean() - page[..., 2]) * np.linspace(-0.12, 0.12, page.shape[1])
    assert inkml.scan(page.clip(0, 255).astype(np.uint8)).verdict == "not_differentiated"


def test_an_addition_that_differs_within_itself_shares_no_ink_with_its_line(inks):
    lines = [[Phrase("pay the sum of", inks[1]), Phrase("ninety", inks[6]), Phrase("pounds only", inks[1])]]
    page, words = page_of(lines)
    x0, y0, x1, y1 = words[4].box
    for light, paler in ((page[y0:y1, x0:x1, 0], 0.7), (page[y0:y1, (x0 + x1) // 2 : x1, 2], 0.2)):
        light[:] = (1 - paler) * light + paler * light.max()
    result = inkml.scan(page)
    found = [set(result.ink_map[word.box.slices].ravel().tolist()) - {-1} for word in words]
    assert found.pop(4).isdisjoint({0}) and found == [{0}] * 6


def test_the_added_words_have_the_pages_score(form, inks):
    page, words, _ = form
    result = inkml.scan(page[: words[10].box.y0 - 10])
    added = [region.score for region in result.regions if region.ink == 1]
    assert len(added) == 2 and min(added) > 0 and max(added) == result.score
    assert all(region.score < 0 for region in result.regions if region.ink == 0)
    assert result.examined > 0.97


@pytest.mark.parametrize(
    ("names", "verdicts"),
    [
        ("a", ["not_differentiated"]),
        ("ab", ["not_differentiated", "mixed_line"]),
        ("ac", ["not_differentiated", "multiple_inks"]),
    ],
)
def test_only_the_fields_count(form, names, verdicts):
    page, _, zones = form
    result = inkml.scan(page, fields={name: zones[name] for name in names})
    assert [(each.name, each.verdict) for each in result.fields] == list(zip(names, verdicts, strict=True))
    assert result.verdict == ("mixed_line" if len(names) > 1 else "not_differentiated")
    assert result.score == max(each.score for each in result.fields)
    assert json.loads(result.to_json())["fields"][0].keys() == {"name", "verdict", "score"}


def test_a_word_over_a_zones_edge_stays_whole_and_an_empty_field_is_not_clean(form):
    page, words, zones = form
    last = words[2].box
    right = (last.x0 + 0.6 * (last.x1 - last.x0)) / page.shape[1]
    result = inkml.scan(page, fields=[("payee", 0, zones["a"][1], right, zones["a"][3]), ("date", 0.9, 0, 1, 0.05)])
    assert len(result.regions) == 3 and result.regions[-1].box.x1 >= last.x1 - 4
    assert (result.fields[1].verdict, result.fields[1].score) == ("insufficient_ink", None)
    assert "date" in result.caution
    with pytest.raises(inkml.InputError, match="fractions"):
        inkml.scan(page, fields={"payee": (0, 0, 400, 90)})


@pytest.mark.parametrize(("noise", "verdict"), [(0.07, "not_differentiated"), (0.17, "unsuitable_image")])
def test_a_page_too_noisy_to_show_another_pen_is_not_clean(one_pen, noise, verdict):
    page, words = one_pen[0].astype(float), one_pen[1]
    blotches = np.random.default_rng(0).normal(0, noise, (len(page) // 50 + 1, page.shape[1] // 50 + 1, 3))
    paper = page[: words[0].box.y0].mean((0, 1))
    page = paper - (paper - page) * (1 + blotches.repeat(50, 0).repeat(50, 1)[: len(page), : page.shape[1]])
    result = inkml.scan(page.clip(0, 255).astype(np.uint8))
    assert result.verdict == verdict
    assert "one ink varies" in (result.reason or result.caution)


def test_the_weights_of_release_0_1_are_judged_by_the_shipped_decision(form, one_pen, caplog):
    path = Path(__file__).parent / "data/encoder-0.1.safetensors"
    assert read_weights(path)[1]["format"] == 1 and load_model(path).decision is None
    altered, clean = inkml.Scanner(path)([form[0], one_pen[0]])
    assert (altered.verdict, clean.verdict) == ("mixed_line", "not_differentiated")
    assert altered.model["decision"] == "shipped" and "shipped" in caplog.text
    assert inkml.scan(one_pen[0]).model["decision"] == "own"


def test_fine_tuning_on_few_pages_keeps_the_decision_and_its_scale(form, run, tmp_path):
    pytest.importorskip("hydra")
    brief = ["data=simulated", "data.documents=10", "model.steps=5", "model.views=1", "logger=none"]
    assert run("train", "experiment=finetune", *brief, f"hydra.run.dir={tmp_path}")[0] == 0
    assert "keeping the shipped decision" in (tmp_path / "train.log").read_text()
    assert load_model(tmp_path / "model.safetensors").decision == shipped_decision()
    tuned = inkml.scan(form[0], model=tmp_path / "model.safetensors")
    assert tuned.score == pytest.approx(inkml.scan(form[0]).score, rel=0.15)


@given(seed=st.integers(0, 999), scale=st.floats(1, 4), share=st.floats(0, 1))
def test_a_pages_spread_is_its_noise_however_many_neighbours_differ(seed, scale, share):
    rng, prior = np.random.default_rng(seed), np.array(shipped_decision().spread)
    within, between = rng.multivariate_normal(np.zeros(PROFILE), scale**2 * prior, (2, 150))
    change = np.eye(PROFILE)[0] * 0.3
    spread = page_spread(within, between + change * (rng.random((150, 1)) < share), prior)
    assert 0.6 < np.sqrt(spread[0, 0] / prior[0, 0]) / scale < 1.3
    assert squared_lengths(change, spread) == pytest.approx(mahalanobis(change, 0 * change, np.linalg.inv(spread)) ** 2)


def test_a_fitted_decision_keeps_its_false_alarm_rate_on_new_pages():
    rng, names = np.random.default_rng(0), ["hue_minor", "paper_tint"]

    def clean():
        step = rng.exponential(0.3, 12)
        return np.stack([rng.exponential(0.4, 12) + step, step], 1)

    bags = [Bag(clean(), False, "", page, False) for page in range(600)]
    bags += [Bag(clean()[:1] + np.array([3, 0]), True, "", page, False) for page in range(600)]
    decision = fit_bags(names, bags, np.eye(PROFILE))
    assert decision.weights["hue_minor"] > 0 > decision.weights["paper_tint"]
    alarms = np.mean([decision(dict(zip(names, clean().T, strict=True))).max() > 0 for _ in range(3000)])
    assert FALSE_ALARMS / 2 < alarms < 2 * FALSE_ALARMS
    assert decision.recall > 0.9


def test_a_few_pages_in_two_pens_among_the_clean_ones_hardly_raise_the_threshold():
    def alarms(mislabelled):
        rng = np.random.default_rng(0)
        clean, altered = rng.gumbel(1, 0.15, (600, 1, 1)), 1.5 + rng.exponential(1.5, (600, 1, 1))
        clean[:mislabelled] = altered[:mislabelled]
        bags = [Bag(each, at >= 600, "", at, False) for at, each in enumerate([*clean, *altered])]
        return np.mean(fit_bags(["hue_pair"], bags, np.eye(PROFILE))({"hue_pair": rng.gumbel(1, 0.15, 9999)}) > 0)

    assert [alarms(count) for count in (0, 15, 30)] == pytest.approx([FALSE_ALARMS] * 3, rel=0.4)


def test_collections_are_judged_by_decisions_that_training_fits_without_them(inks, run, tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    monkeypatch.setattr("inkml.training.decision.FEWEST_PAGES", 6)
    rng, rows = np.random.default_rng(0), ["image,collection,inks"]
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(8):
            page = page_of([[Phrase(random_text(4, rng), inks[(1, 6)[number % 2]], number % 7)]], number + ord(name))[0]
            Image.fromarray(page).save(tmp_path / name / f"{number}.png")
            rows.append(f"{name}/{number}.png,{name},one")
    (tmp_path / "pages.csv").write_text("\n".join(rows))
    data = ["data=simulated", "data.documents=4", f"collections.path={tmp_path}", "collections.trained=[a,b]"]
    brief = ["model.init=default", "model.steps=0", "collections.additions=8", "trainer.parallel_folds=1"]
    status, _, errors = run("evaluate", "experiment=collections", *data, *brief, f"hydra.run.dir={tmp_path}/run")
    assert status == 0, errors
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    for name in "ab":
        figures = results["collections"][name]
        assert figures["examined"]["value"] > 0.9 and figures["two inks"]["value"] <= 0.25
        assert figures["black word among blue found"]["value"] >= 0.75
        assert load_model(next((tmp_path / "run" / name / "folds").iterdir())).decision.pages == 8
    assert results["validation"]["page_recall"] > 0.3


def test_additions_in_a_close_pen_do_not_widen_the_spread_that_they_are_measured_against():
    rng, prior = np.random.default_rng(0), np.array(shipped_decision().spread)
    within, between = rng.multivariate_normal(np.zeros(PROFILE), prior, (2, 12))
    change = np.linalg.cholesky(prior)[:, 0] * 6
    clean, altered = (page_spread(within, between + change * (np.arange(12) < n)[:, None], prior) for n in (0, 6))
    assert squared_lengths(change, altered) > 0.8 * squared_lengths(change, clean)

import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from inkml.data import cube_set
from inkml.data.blank_forms import shared_print
from inkml.data.sources import Crops, Idrbt, Words
from inkml.data.splits import Split, make_folds
from inkml.data.synthetic.forms import random_form
from inkml.data.word_set import WordSet
from inkml.io.documents import Document
from inkml.settings import SettingsError


def write_words(words, folder):
    with (folder / "words.csv").open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "x0", "y0", "x1", "y1", "pen", "writer"])
        for document in np.unique(words.document):
            own = np.flatnonzero(words.document == document)
            page = np.zeros((120 * len(own), 500, 3), np.uint8)
            for row, at in enumerate(own):
                height, width, _ = words.crops[at].shape
                page[120 * row : 120 * row + height, :width] = words.crops[at]
                table.writerow(
                    [f"{document}.png", 0, 120 * row, width, 120 * row + height, words.pen[at], words.writer[at]]
                )
            Image.fromarray(page).save(folder / f"{document}.png")
    return str(folder / "words.csv")


def test_a_second_run_decodes_nothing_until_a_file_changes(simulated_words, tmp_path, monkeypatch):
    source = Words(path=write_words(simulated_words, tmp_path))
    first, decoded, read = source.load(), [], Document.read
    assert sorted(crop.sum() for crop in first.crops) == sorted(crop.sum() for crop in simulated_words.crops)
    monkeypatch.setattr(Document, "read", lambda self, *rest: decoded.append(self.path.name) or read(self, *rest))
    assert source.load().hashes == first.hashes
    assert decoded == []
    Image.open(tmp_path / "simulated3.png").rotate(1).save(tmp_path / "simulated3.png")
    assert source.load().hashes != first.hashes
    assert decoded == ["simulated3.png"]


def test_a_folder_of_crops_for_each_pen(simulated_words, tmp_path):
    for at, crop in enumerate(simulated_words.crops):
        folder = tmp_path / simulated_words.pen[at] / simulated_words.writer[at]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(folder / f"{at}.png")
    words = Crops(path=str(tmp_path)).load()
    assert (set(words.pen), set(words.writer)) == (set(simulated_words.pen), set(simulated_words.writer))
    assert 0.3 < words.different.mean() < 0.7
    assert len(words.pairs) < 5 * len(words)
    assert make_folds(words, Split(kind="unseen_pens"))


def test_idrbt_under_the_publishers_names(real_data, tmp_path):
    tifffile.imwrite(
        tmp_path / "Cheque 083654.tif", np.asarray(Image.open(real_data / "idrbt/images/Cheque083654.jpg"))
    )
    words = Idrbt(path=str(tmp_path)).load()
    assert (len(words), set(words.pen)) == (9, {"11", "12"})


@pytest.mark.parametrize(("kind", "count"), [("random_pairs", 10), ("pen_pair", 42), ("unseen_pens", 42)])
def test_idrbt_folds_test_every_pair_once(real_data, kind, count):
    words = Words(path=str(real_data / "idrbt/words.csv")).load()
    folds = make_folds(words, Split(kind=kind))
    assert len(folds) == count
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(7354 // 2))


@given(
    kind=st.sampled_from(["random_pairs", "pen_pair", "unseen_pens", "unseen_writers"]),
    k=st.integers(1, 3),
    validation=st.sampled_from(["none", "pairs", "documents"]),
    seed=st.integers(0, 9),
)
def test_nothing_held_out_is_in_training(simulated_words, kind, k, validation, seed):
    words, split = simulated_words, Split(kind=kind, k=k, validation=validation, seed=seed, max_folds=6)
    folds = make_folds(words, split)
    assert len(folds) <= 6
    assert [fold.name for fold in folds] == [fold.name for fold in make_folds(words, split)]
    labels = words.writer if kind == "unseen_writers" else words.pen
    for fold in folds:
        rows = np.concatenate([fold.train, fold.validation, fold.test])
        assert len(set(rows)) == len(rows)
        seen, tested = words.pairs[np.concatenate([fold.train, fold.validation])], words.pairs[fold.test]
        if kind != "random_pairs":
            assert not set(words.document[seen].flat) & set(words.document[tested].flat)
            assert np.isin(labels[tested], fold.held_out).sum(1).min() >= min(k, 2)
        if kind.startswith("unseen"):
            assert not np.isin(labels[np.isin(words.document, words.document[seen])], fold.held_out).any()


def test_inner_folds_validate_on_each_remaining_pair_once(simulated_words):
    folds = make_folds(simulated_words, Split(kind="pen_pair", validation="pairs", inner_folds=10, max_folds=1))
    assert sorted(np.concatenate([fold.validation for fold in folds])) == sorted(
        [*folds[0].train, *folds[0].validation]
    )


def test_validation_pens_are_not_trained_on(simulated_words):
    (fold,) = make_folds(simulated_words, Split(validation="pens"))
    trained, validated = (
        set(simulated_words.pen[simulated_words.pairs[rows]].flat) for rows in (fold.train, fold.validation)
    )
    assert len(validated) == 2
    assert not trained & validated


def test_impossible_splits_say_why(simulated_words):
    with pytest.raises(SettingsError, match="nothing to train on"):
        make_folds(simulated_words, Split(kind="unseen_pens", k=10))
    with pytest.raises(SettingsError, match="writer"):
        make_folds(replace(simulated_words, writer=np.full(len(simulated_words), "")), Split(kind="unseen_writers"))


def test_pens_named_page_by_page_are_never_matched_across_pages():
    words = WordSet.of([np.zeros((1, 1, 3))] * 4, "abab", "1122", pens_are_global=False)
    assert len(set(words.pen)) == 4


def test_the_simulator_is_as_noisy_as_the_real_cube_and_often_harder(real_data):
    def describe(cube):
        spectra = cube.pixels.spectra.numpy() / np.linalg.norm(cube.pixels.spectra, axis=1, keepdims=True)
        a, b = spectra[cube.inks == 0], spectra[cube.inks == 1]
        spread = np.sqrt(np.linalg.eigvalsh(np.cov(a.T) + np.cov(b.T)))
        return np.median(spread), spread[-1], np.linalg.norm(a.mean(0) - b.mean(0))

    path = real_data / "uwa/Blue_1_1-2.mat"
    real = describe(cube_set.read_labelled(path, path, "", ""))
    noise, density, distance = (
        np.array([describe(c) for c in cube_set.spliced(cube_set.simulated_notes(1, 1))]) / real
    ).T
    assert 0.6 < np.median(noise) < 1.5
    assert 0.6 < np.median(density) < 1.5
    assert distance.min() < 0.25
    assert distance.max() > 0.8


def test_the_blank_form_keeps_the_print_and_drops_the_writing():
    rng = np.random.default_rng(4)
    form = (255 * (1 - np.minimum(*(random_form(500, 700, rng)[..., 1] for _ in range(2))))).astype(np.uint8)
    shifts = [(0, 0), (5, -7), (-4, 9), (8, 3), (-6, -5)]
    pages = [np.roll(form, shift, (0, 1)) for shift in shifts]
    for number, page in enumerate(pages):
        page[60 * number + 50 : 60 * number + 56, 100:600] = 255
    *found, stranger = shared_print([*pages, rng.integers(0, 255, form.shape, np.uint8)])
    assert stranger is None
    for own, shift in zip(found, shifts, strict=True):
        assert np.abs(own.astype(int) - np.roll(form, shift, (0, 1)))[20:-20, 20:-20].mean() < 5

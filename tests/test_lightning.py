"""`InkModule` and `InkDataModule` in a user's own Trainer, and learning from unlabelled pages."""

import csv
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from inkml.data import unlabelled_pages, views
from inkml.data.simulated import SCAN_SCALE, Phrase, write_page
from inkml.data.sources import Pages
from inkml.data.splits import Split, make_folds
from inkml.models.weights import fingerprint, load_model, save_model
from inkml.records import InputError
from inkml.settings import SettingsError
from inkml.training import InkDataModule, InkModule
from inkml.training.calibration import calibrate_encoder
from inkml.training.encoder_batches import LEAST_TRUST, REAL
from inkml.training.schedule import one_cycle

FEW = {"views": 2, "pixels_per_word": 16, "steps_per_epoch": 4}


def trainer(folder, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 4}
    return pl.Trainer(**{"accelerator": "cpu", "logger": False, **quiet, **options}, default_root_dir=folder)


@pytest.fixture(scope="module")
def folders(inks, tmp_path_factory):
    """Simulated pages, each in one blue ink: ten in a, and five in b."""
    root, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    for number in range(15):
        sheet, _ = write_page([[Phrase("forty seven thousand only", inks[number % 5], number % 7)]], SCAN_SCALE, rng)
        (folder := root / "ab"[number // 10]).mkdir(exist_ok=True)
        Image.fromarray(sheet.scan()).save(folder / f"{number}.png")
    return [root / "a", root / "b"]


@pytest.fixture(scope="module")
def pages(folders):
    return Pages(path=list(map(str, folders))).load()


def test_a_plain_trainer_fits_validates_and_reloads(simulated_words, tmp_path):
    save_model(load_model("default"), start := tmp_path / "start.safetensors")
    module, data = InkModule(init=start, learning_rate=1e-3), InkDataModule(simulated_words, **FEW)
    best = ModelCheckpoint(monitor="validation/loss")
    stop = EarlyStopping("validation/loss", min_delta=10, patience=1)
    own = trainer(tmp_path, max_epochs=9, callbacks=[best, stop])
    own.fit(module, data)
    assert own.global_step == 8

    start.unlink()
    loaded = InkModule.load_from_checkpoint(best.best_model_path)
    (figures,) = own.validate(loaded, data, verbose=False)
    assert figures["validation/loss"] == pytest.approx(best.best_model_score.item())
    loaded.save_weights(tmp_path / "mine.safetensors", data)
    model = load_model(tmp_path / "mine.safetensors")
    assert torch.equal(model.whitening, load_model("default").whitening)
    assert model.calibration.max_log10_lr == pytest.approx(np.log10(45))  # ten pens


def test_a_run_shorter_than_an_epoch_still_logs_both_losses(simulated_words, tmp_path):
    logger, data = CSVLogger(tmp_path), InkDataModule(simulated_words, **FEW)
    trainer(tmp_path, max_steps=3, logger=logger).fit(InkModule(), data)
    rows = list(csv.DictReader((tmp_path / "lightning_logs/version_0/metrics.csv").open()))
    assert all(any(row[name] for row in rows) for name in ("train/loss", "validation/loss"))


def test_workers_and_resuming_change_no_weight(simulated_words, tmp_path):
    def fit(name, workers, **resume):
        module, keep = InkModule(members=2), ModelCheckpoint(tmp_path / name, "{step}", save_top_k=-1)
        data = InkDataModule(simulated_words, num_workers=workers, **FEW)
        trainer(tmp_path, max_epochs=3, callbacks=[keep]).fit(module, data, **resume)
        return fingerprint(module.model)

    assert fit("a", 0) == fit("b", 2, ckpt_path=tmp_path / "a/step=4.ckpt")


def test_the_schedule_is_torchs_and_can_be_overrun():
    ours = one_cycle(torch.nn.Linear(1, 1), 0.01, 0, 60)["lr_scheduler"]["scheduler"]
    optimiser = torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, 60, pct_start=0.15)
    for step in range(70):
        a, b = (each.optimizer.param_groups[0] for each in (ours, theirs))
        assert (a["lr"], *a["betas"]) == pytest.approx((b["lr"], *b["betas"]))
        for each in (ours, theirs) if step < 59 else (ours,):
            each.optimizer.step()
            each.step()


def test_mistakes_are_named(simulated_words, tmp_path):
    with pytest.raises(SettingsError, match="words, pages or both"):
        InkDataModule()
    with pytest.raises(SettingsError, match="memebrs: no such setting"):
        InkModule(memebrs=2)
    with pytest.raises(SettingsError, match="random weights"):
        InkModule().calibrated(InkDataModule(simulated_words))
    Image.new("RGB", (300, 200), "white").save(tmp_path / "blank.png")
    with pytest.raises(InputError, match=r"no page with two handwritten words .*blank\.png"):
        InkDataModule(pages=tmp_path).prepare_data()


def test_pages_are_paired_within_their_folder_and_know_their_source(pages):
    assert len(set(pages.pen)) >= 13
    assert np.equal(*pages.paper[pages.pairs].T).all()
    assert (pages.different == np.not_equal(*pages.document[pages.pairs].T)).all()
    file, page, box = pages.source(len(pages) - 1)
    assert page == 1
    assert np.array_equal(np.asarray(Image.open(file))[box.slices], pages.crops[len(pages) - 1])
    assert 0 < pages.allowed[len(pages) - 1].mean() < 0.7


def test_bad_files_and_copies_are_skipped(folders, tmp_path, caplog):
    shutil.copytree(folders[1], tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "10.png", tmp_path / "copy.png")
    Image.open(tmp_path / "11.png").convert("L").save(tmp_path / "grey.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "12.png").read_bytes()[:2000])
    assert len(Pages(path=str(tmp_path)).load()) == len(Pages(path=str(folders[1])).load())
    assert "grey.png" in caplog.text
    assert "cut.png" in caplog.text


def test_a_labelled_page_is_not_also_an_unlabelled_one(folders, tmp_path):
    shutil.copy(folders[1] / "10.png", tmp_path / "renamed.png")
    (tmp_path / "words.csv").write_text("image,x0,y0,x1,y1,pen\nrenamed.png,0,0,99,99,a\nrenamed.png,99,0,199,99,b")
    words = InkDataModule(tmp_path / "words.csv", folders[1]).words
    assert {Path(words.source(at).file).stem for at in range(len(words))} == {"renamed", "11", "12", "13", "14"}
    assert len(InkDataModule(tmp_path / "words.csv", tmp_path).words) == 2


def test_leaving_out_a_folder_recomputes_nothing(simulated_words, folders, monkeypatch):
    InkDataModule(simulated_words, folders, **FEW).batches(4)
    monkeypatch.setattr(unlabelled_pages, "_search", None)
    monkeypatch.setattr(views, "_describe_views", None)
    batches = InkDataModule(simulated_words, folders[1], **FEW).batches(4)
    assert len(pickle.dumps(batches)) < 200 * len(simulated_words)  # all that a worker or a DDP process is sent


@pytest.mark.parametrize("kind", ["all", "random_pairs", "unseen_pens", "unseen_writers"])
def test_pages_only_train_beside_labels_and_are_held_out_whole_without(simulated_words, pages, kind):
    split, mixed = Split(kind=kind, validation="documents", max_folds=3), simulated_words.with_pages(pages)
    for alone, fold in zip(make_folds(simulated_words, split), make_folds(mixed, split), strict=True):
        assert np.array_equal(alone.test, fold.test)
        assert np.array_equal(alone.validation, fold.validation)
        assert len(fold.train) == len(alone.train) + len(pages.pairs)
    for fold in make_folds(pages, split):
        parts = [set(pages.pen[pages.pairs[rows]].flat) for rows in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == len(set(pages.pen))
        assert len(set(pages.different[fold.validation])) == 2


def test_each_page_is_left_out_by_one_member_and_labels_keep_their_share(simulated_words, pages):
    data = InkDataModule(simulated_words.with_pages(pages), **FEW)
    batches, left_out = data.batches(4), data.left_out(4)
    assert all(sum(page in own for own in left_out) == 1 for page in pages.pen)
    for member, own in enumerate(left_out):
        assert not own & set(data.words.pen[batches.words_of(member)])
    assert batches(np.random.default_rng(0)).unlabelled.tolist() == [False] * 6 + [True] * 6


def test_pages_from_unlike_captures_count_little_as_different(pages):
    flat, photos = (replace(pages, capture=np.tile(np.float32([5, 5, 5, each]), (len(pages), 1))) for each in (0, 0.1))
    scanned, shot = (InkDataModule(each, **FEW).batches(4)(np.random.default_rng(0)).within for each in (flat, photos))
    assert scanned.same.shape[-2:] == (REAL, REAL)
    assert torch.equal(scanned.same, shot.same)
    assert scanned.different.max() == 1
    assert shot.different.max() == pytest.approx(LEAST_TRUST)


def test_pages_calibrate_beside_labels_only_when_adapting(simulated_words, pages):
    model, mixed = load_model("default"), simulated_words.with_pages(pages)

    def slope(words, adapting):
        return calibrate_encoder(model, words, np.arange(len(words.pairs)), None, adapting).slope

    assert slope(simulated_words, False) == slope(mixed, False) != slope(mixed, True)

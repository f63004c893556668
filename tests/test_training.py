from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from inkml.data.descriptions import describe_pairs
from inkml.data.splits import make_folds
from inkml.evaluation import metrics
from inkml.models.pair_model import initialise
from inkml.models.paper_mlp import PaperMLP
from inkml.models.weights import fingerprint, load_model, save_model
from inkml.ops.devices import device_count
from inkml.records import InputError
from inkml.settings import validated
from inkml.training.calibration import fit_line, pens_to_leave_out
from inkml.training.config import Sampling, TrainConfig
from inkml.training.encoder_batches import Batches
from inkml.training.finder_recipe import FinderRecipe
from inkml.training.loop import Job, PairTraining, train
from inkml.training.paper_mlp import PaperMLPDataModule, PaperMLPModule
from inkml.training.recipes import fit_models
from inkml.training.stack import StackModule
from inkml.training.writing_finder import resolved

QUICK = {
    "paper_mlp": {"model.steps": 40},
    "default": {"model.steps": 20, "model.views": 2, "model.members": 2, "model.pixels_per_word": 16},
    "gorai": {},
}


def prepare(words, folder, kind, **settings):
    common = {"split.kind": "unseen_pens", "split.max_folds": 1, "trainer.steps_per_epoch": 5, "device.kind": "cpu"}
    config = validated(TrainConfig, {"model.kind": kind, **common, **QUICK[kind], **settings})
    return Job(words, config, folder), make_folds(words, config.split)


def fit(*arguments, **settings):
    return fit_models(*prepare(*arguments, **settings))


def assert_same_weights(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=1e-4, rtol=1e-4)


def test_the_fused_gradient_is_autograds_on_a_plain_30_17_1_network(simulated_words, tmp_path):
    job, folds = prepare(simulated_words, tmp_path, "paper_mlp", **{"split.max_folds": 3})
    module, data = PaperMLPModule(len(folds)), PaperMLPDataModule(job.words, folds)
    module.standardise(data)
    losses = module.loss(data.batch(17).to(torch.device("cpu")))
    losses.sum().backward()
    features = describe_pairs(simulated_words, PaperMLP)[0].features
    pairs = describe_pairs(simulated_words, PaperMLP)[1]
    for member, fold in enumerate(folds):
        ours = module.model
        plain = torch.nn.Sequential(torch.nn.Linear(30, 17), torch.nn.Sigmoid(), torch.nn.Linear(17, 1))
        for layer, stacked in ((plain[0], ours.hidden), (plain[2], ours.output)):
            layer.load_state_dict({"weight": stacked.weight[member].T, "bias": stacked.bias[member, 0]})
        ordered = torch.cat([pairs[fold.train], pairs[fold.train].flip(1)])
        inputs = ((features - ours.mean[member]) / ours.scale[member])[ordered].flatten(1)
        truth = torch.tensor(simulated_words.different[fold.train]).float().repeat(2)
        expected = torch.nn.functional.binary_cross_entropy_with_logits(plain(inputs)[:, 0], truth)
        expected.backward()
        torch.testing.assert_close(losses[member], expected)
        for layer, stacked in ((plain[0], ours.hidden), (plain[2], ours.output)):
            torch.testing.assert_close(stacked.weight.grad[member].T, layer.weight.grad)
            torch.testing.assert_close(stacked.bias.grad[member, 0], layer.bias.grad)


def test_a_fold_trains_the_same_alone_and_in_a_stack(simulated_words, tmp_path):
    job, folds = prepare(
        simulated_words, tmp_path / "stack", "paper_mlp", **{"split.max_folds": 4, "trainer.patience": 1}
    )
    assert_same_weights(fit_models(job, folds)[0], fit_models(replace(job, folder=tmp_path / "alone"), folds[:1])[0])


@pytest.mark.parametrize("kind", QUICK)
def test_held_out_words_change_no_weight_scale_or_calibration(simulated_words, kind, tmp_path):
    words = simulated_words
    job, folds = prepare(words, tmp_path / "a", kind)
    held_out = np.isin(words.document, words.document[np.isin(words.pen, folds[0].held_out)])

    def fit_after_spoiling(chosen, name):
        crops = [crop[..., ::-1] // 2 if spoil else crop for crop, spoil in zip(words.crops, chosen, strict=True)]
        return fingerprint(fit_models(Job(replace(words, crops=crops), job.config, tmp_path / name), folds)[0])

    original = fingerprint(fit_models(job, folds)[0])
    assert fit_after_spoiling(held_out, "b") == original
    assert fit_after_spoiling(~held_out, "c") != original


def test_members_never_see_the_pens_that_calibrate_them(simulated_words):
    rows = np.arange(len(simulated_words.pairs))
    left_out = pens_to_leave_out(simulated_words, rows, 4, 0)
    batches = Batches(simulated_words, rows, left_out, Sampling(views=2))
    for member, pens in enumerate(left_out):
        assert len(pens) == 2
        assert set(simulated_words.pen[batches.words_of(member)]) == set(simulated_words.pen) - pens


@pytest.mark.parametrize("kind", ["paper_mlp", "default"])
def test_an_interrupted_run_resumes_to_the_same_weights(simulated_words, kind, tmp_path, monkeypatch):
    (unbroken,), step, steps = fit(simulated_words, tmp_path / "a", kind), StackModule.training_step, []

    def dying(self, batch):
        steps.append(self.global_step)
        if len(steps) == 13:
            raise RuntimeError("power cut")
        return step(self, batch)

    monkeypatch.setattr(StackModule, "training_step", dying)
    with pytest.raises(RuntimeError, match="power cut"):
        fit(simulated_words, tmp_path / "b", kind)
    (resumed,) = fit(simulated_words, tmp_path / "b", kind)
    assert steps[13] == 10
    assert fingerprint(resumed) == fingerprint(unbroken)
    assert fingerprint(fit(simulated_words, tmp_path / "c", kind, seed=1)[0]) != fingerprint(unbroken)


def test_early_stopping_keeps_the_best_weights(simulated_words, tmp_path):
    (stopped,) = fit(simulated_words, tmp_path / "a", "paper_mlp", **{"model.steps": 5000, "trainer.patience": 2})
    last = torch.load(tmp_path / "a/checkpoints/stack/last.ckpt", weights_only=True)["global_step"]
    assert last < 5000
    assert_same_weights(stopped, fit(simulated_words, tmp_path / "b", "paper_mlp", **{"model.steps": last - 10})[0])


def test_a_users_subclass_of_pair_training(simulated_words, tmp_path):
    job, (fold,) = prepare(
        simulated_words, tmp_path, "paper_mlp", **{"split.validation": "pairs", "trainer.patience": 9}
    )
    (words, pairs), model, steps = describe_pairs(simulated_words, PaperMLP), PaperMLP(), []
    initialise(model, 0)
    model.mean[:], model.scale[:] = words.features.mean(0), words.features.std(0)

    class Mine(PairTraining):
        def loss(self, step):
            steps.append(step)
            logits = self.model.compare(*self.model.embed(self.words)[:, pairs[fold.train]].unbind(2))
            truth = torch.from_numpy(simulated_words.different[fold.train]).float()
            return torch.nn.functional.binary_cross_entropy_with_logits(logits[0], truth)[None]

        def configure_optimizers(self):
            return torch.optim.Adam(self.model.parameters(), 0.05)

    validating = torch.from_numpy(np.isin(np.arange(len(pairs)), fold.validation))[None]
    before = metrics.auc(model(words, pairs).numpy(), simulated_words.different)
    trained = train(Mine(model, job, words, pairs, validating), job, "mine", 42)
    assert steps == list(range(42))
    assert metrics.auc(trained(words, pairs).numpy(), simulated_words.different) > before + 0.1


@pytest.mark.parametrize("settings", [{"trainer.precision": "bf16-mixed"}, {"device.count": 2}])
def test_the_encoder_learns_in_mixed_precision_and_on_two_processes(simulated_words, settings, tmp_path, device):
    settings = {"model.steps": 80, "trainer.steps_per_epoch": 40, **settings}
    job, folds = prepare(
        simulated_words,
        tmp_path,
        "default",
        **settings,
        **{"device.kind": "cpu" if settings.get("device.count", 1) > device_count(device.type) else str(device)},
    )
    (model,) = fit_models(job, folds)
    words, pairs = describe_pairs(simulated_words, type(model))
    assert metrics.auc(model.log_lr(words, pairs).numpy(), simulated_words.different) > 0.85


def test_recalibration_changes_only_the_calibration(simulated_words, tmp_path):
    shipped = load_model("default")
    (model,) = fit(simulated_words, tmp_path / "a", "default", **{"model.init": "default", "model.steps": 0})
    assert_same_weights(model, shipped)
    assert model.calibration.slope != shipped.calibration.slope
    assert model.calibration.max_log10_lr == pytest.approx(np.log10(28))  # eight pens
    (tuned,) = fit(simulated_words, tmp_path / "b", "default", **{"model.init": "default", "model.learning_rate": 1e-4})
    assert 0 < (tuned.first.weight - shipped.first.weight).abs().max() < 0.01


def test_weights_round_trip_and_a_pickle_is_refused(tmp_path):
    save_model(load_model("default"), tmp_path / "a.safetensors")
    assert fingerprint(load_model(tmp_path / "a.safetensors")) == fingerprint(load_model("default"))
    torch.save(load_model("default"), tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"a\.pt"):
        load_model(tmp_path / "a.pt")


def test_metrics_and_calibration_match_scikit_learn():
    rng = np.random.default_rng(0)
    different = rng.random(500) < 0.3
    scores = (rng.normal(size=500) + 2 * different).round(1)
    weights = np.where(different, 1 / different.sum(), 1 / (~different).sum())
    assert metrics.auc(scores, different) == pytest.approx(roc_auc_score(different, scores))
    assert metrics.cllr(scores, different) == pytest.approx(
        log_loss(different, 1 / (1 + np.exp(-scores)), sample_weight=weights) / np.log(2)
    )
    theirs = LogisticRegression(alpha=0, class_weight="balanced", tol=1e-8).fit(scores[:, None], different)
    assert fit_line(scores, different) == pytest.approx((theirs.coef_.item(), theirs.intercept_.item()), abs=1e-3)


def test_intervals_resample_documents_not_pairs():
    right, documents = np.repeat(np.arange(20) % 2, 100), np.repeat(np.arange(20), 100)
    low, high = metrics.mean_with_interval(right, documents)["interval"]
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 20**0.5, abs=0.08)


def test_a_mislabelled_page_does_not_flatten_the_calibration():
    rng = np.random.default_rng(0)
    different = np.arange(2000) % 2 == 1
    logits = rng.normal(np.where(different, 4, -4), 8**0.5)  # true log likelihood ratios
    logits[1:60:2] = -9
    assert fit_line(logits, different)[0] < 0.7
    assert fit_line(logits, different, label_noise=0.03)[0] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("kind", ["paper_mlp", "default"])
def test_training_gives_the_same_on_every_device(simulated_words, kind, tmp_path, each_device):
    brief = {"model.steps": 7, "split.validation": "documents", "trainer.patience": 3, "trainer.workers": 0}
    (here,), (there,) = (
        fit(simulated_words, tmp_path / str(number), kind, **brief, **{"device.kind": device})
        for number, device in enumerate(("cpu", str(each_device)))
    )
    described = describe_pairs(simulated_words, type(here))
    torch.testing.assert_close(there.member_logits(*described), here.member_logits(*described), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    ("in_hardware", "asked", "used"),
    [(False, "auto", "32-true"), (True, "auto", "bf16-mixed"), (False, "bf16-mixed", "bf16-mixed")],
)
def test_the_finder_does_not_emulate_bfloat16_unless_asked(in_hardware, asked, used, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": in_hardware})
    assert resolved(FinderRecipe(precision=asked), torch.device("cpu")).precision == used

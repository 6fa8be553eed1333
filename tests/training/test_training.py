"""The loop, and what the interfaces must carry: branches, masks, epoch state and blends."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from multiprocessing import active_children

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from conftest import TINY, recipe
from harness.errors import UserError
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.batches import cut
from harness.training.draws import AugmentedSamples
from harness.training.loader import Loader
from harness.training.loop import DivergedError
from harness.training.model import Model
from harness.training.optimiser import rate_factor
from harness.training.reconcile import Reconciler
from harness_plugins.ensemblers import Stacking


def first_batch(training, count=8):
    views = AugmentedSamples.of(training.source.corpus.train[:count])
    training.source.prepare(views)
    return views, training.source.batch(views, maps=True)


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize("unfreeze", [0, 1])
def test_it_learns(trainer, unfreeze):
    fit = trainer.fit(recipe(epochs=40, learning_rate=0.02, unfreeze=unfreeze), seed=0)
    assert fit.curves[-1]["train_loss"] < 0.8 * fit.curves[0]["train_loss"]
    assert trainer.scorer.score(trainer.targets(fit, "train"), trainer.predict(fit, "train")) > 0.7


def test_branches_weight_both_losses_and_probabilities(trainer):
    training = trainer.start(recipe(head="toy-spy"), 0)
    views, batch = first_batch(training)
    first, second = (branch.logits.float() for branch in training.network.eval()(batch))
    terms = [bce(logits, batch.targets, reduction="none") for logits in (first, second)]
    loss = (0.75 * terms[0][:, 1:].sum() + 0.25 * terms[1].sum()) / batch.targets.numel()
    predictions, reported = training.network.predict(training.source, views)
    assert reported == pytest.approx(loss.item())
    expected = 0.75 * first.sigmoid() + 0.25 * second.sigmoid()
    assert predictions == pytest.approx(expected.detach().numpy())


def test_a_head_sees_targets_in_training_only(trainer):
    training = trainer.start(recipe(head="toy-spy"), 0)
    training.run_epoch()
    assert training.network.head.saw_targets == {(True, True), (False, False)}


def test_state_changed_at_an_epochs_end_is_saved(trainer):
    fit = trainer.fit(recipe(head="toy-spy", epochs=3, keep="last"), 0)
    assert trainer.network(fit, trainer.source(fit.recipe)).head.epochs == 3


def test_an_unknown_label_gets_no_gradient(trainer):
    targets = trainer.corpus.targets.copy()
    targets[:, 2] = np.nan
    training = replace(trainer, corpus=replace(trainer.corpus, targets=targets)).start(recipe(), 0)
    training.train_on(first_batch(training)[0])
    assert (training.network.head.out.bias.grad != 0).tolist() == [1, 1, 0, 1, 1, 1]


def test_a_blend_has_blended_pixels_and_targets_but_its_own_features(trainer):
    source = trainer.source(recipe(sampler="toy-blender", unfreeze=0, views=1, head="ievit"))
    blend = source.schedule(0).epoch(0)[:1]
    pair = AugmentedSamples.of(np.concatenate([blend.draws.index, blend.draws.partner]))
    for views in blend, pair:
        source.prepare(views)
    mixed, plain = source.batch(blend, maps=False), source.batch(pair, maps=False)

    def blended(values):
        return 0.75 * values[:1].float() + 0.25 * values[1:].float()

    assert torch.allclose(mixed.pixels.float(), blended(plain.pixels), atol=0.51)
    assert torch.allclose(mixed.targets, blended(plain.targets))
    network = trainer.start(source.recipe.but(unfreeze=1), 0).network
    direct = network.bodies[0](hardware.as_images(mixed.pixels)).summary
    stored, shortcut = mixed.features[0].summary, blended(plain.features[0].summary)
    assert (stored - direct).abs().max() < (stored - shortcut).abs().max() / 2


def test_a_sampler_cannot_reach_outside_the_training_part(trainer):
    with pytest.raises(UserError, match="must draw from the"):
        trainer.fit(recipe(sampler={"name": "toy-blender", "overshoot": 1}), 0)


def test_augmentation_follows_the_draw_and_nothing_else(trainer):
    source = trainer.source(recipe(augmentation="ctran"))
    epochs = [source.schedule(0).epoch(number) for number in range(2)]
    source.prepare(epochs[0])
    in_order = [source.renderer.render(views[np.argsort(views.draws.index)]) for views in epochs]
    assert not (in_order[0] == in_order[1]).all(axis=(1, 2, 3)).any()
    assert (source.renderer.render(epochs[0][5:6]) == source.renderer.render(epochs[0])[5]).all()


@pytest.mark.parametrize("changes", [{"backbone": TINY}, {"head": "toy-spy", "unfreeze": 0}])
def test_a_resumed_training_ends_with_the_same_weights(trainer, tmp_path, changes):
    chosen = recipe(epochs=3, sampler="weighted", keep="last", **changes)
    unbroken = trainer.fits.weights(trainer.fit(chosen, 0))
    other = replace(trainer, workspace=Workspace.open(tmp_path / "other"))
    other.start(chosen, 0).run_epoch()
    epochs_run = []
    fit = other.fit(chosen, 0, lambda curves: epochs_run.append(len(curves)))
    assert epochs_run == [2, 3]
    assert same(unbroken, other.fits.weights(fit))
    assert other.checkpoint(chosen, 0).load() is None


def test_a_truncated_checkpoint_starts_the_training_again(trainer):
    training = trainer.start(recipe(), 0)
    training.run_epoch()
    [path] = trainer.workspace.fits.glob("checkpoints/*")
    path.write_bytes(path.read_bytes()[:2000])
    assert trainer.start(recipe(), 0).progress.curves == []


def test_a_training_cut_short_does_not_pass_for_the_whole(trainer):
    training = trainer.start(recipe(), 0)
    assert not training.run_epoch(deadline=0)
    assert len(trainer.finish(training, whole=False).curves) == 1
    assert len(trainer.fit(recipe(), 0).curves) == 2


def test_accumulated_gradients_are_the_whole_batchs(trainer, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda: False)
    gradients = []
    for micro_batch in 12, 5:
        training = trainer.start(recipe(batch_size=12, micro_batch=micro_batch), 0)
        training.train_on(first_batch(training, 12)[0])
        gradients.append(training.network.bodies[0].low.weight.grad)
    assert torch.allclose(*gradients, atol=1e-6)


@pytest.mark.parametrize("micro_batch, drifts", [(8, True), (4, False)])
def test_accumulation_freezes_batch_norm(trainer, micro_batch, drifts):
    training = trainer.start(recipe(backbone=TINY, batch_size=8, micro_batch=micro_batch), 0)
    training.train_on(first_batch(training)[0])
    assert bool(training.network.bodies[0].model.bn1.running_mean.any()) == drifts


def test_fine_tuning_starts_from_the_trained_head_and_trains_the_top_blocks(trainer):
    head = recipe(unfreeze=0, epochs=4, learning_rate=0.02)
    training = trainer.start(head.but(unfreeze=0.5, start_from=head), 0)
    predictions, _ = training.network.predict(training.source, training.schedule.part("validation"))
    assert predictions == pytest.approx(
        trainer.predict(trainer.fit(head, 0), "validation"), abs=0.02
    )
    body = training.network.bodies[0]
    assert body.high.weight.requires_grad and not body.low.weight.requires_grad


def test_the_best_validation_epoch_is_kept(trainer):
    fit = trainer.fit(recipe(epochs=8, learning_rate=0.3, schedule="plateau", keep="best-loss"), 0)
    source, losses = trainer.source(fit.recipe), [epoch["validation_loss"] for epoch in fit.curves]
    _, loss = trainer.network(fit, source).predict(source, trainer.views(fit, "validation"))
    assert loss == pytest.approx(min(losses))


def test_early_stopping_counts_epochs_since_the_lowest_loss(trainer):
    training = trainer.start(recipe(epochs=40, patience=3), 0)
    training.progress.losses = [3, 1, 2, 2]
    assert not training.finished
    training.progress.losses.append(1.5)
    assert training.finished


def test_a_loss_that_is_not_finite_is_an_error(trainer):
    with pytest.raises(DivergedError):
        trainer.fit(recipe(head={"name": "toy-spy", "diverge": True}), 0)


def test_schedules_agree_with_torch():
    losses = np.random.default_rng(0).random(75).tolist()
    schedulers = torch.optim.lr_scheduler
    for name, build in {
        "restarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, T_0=10, T_mult=2),
        # torch waits one epoch longer than its patience; Keras, which the paper used, doesn't.
        "plateau": lambda o: schedulers.ReduceLROnPlateau(o, factor=0.2, patience=1, eps=0),
    }.items():
        optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
        scheduler, chosen = build(optimiser), recipe(schedule=name)
        for epoch, loss in enumerate(losses):
            expected = optimiser.param_groups[0]["lr"]
            assert rate_factor(chosen, losses[:epoch], epoch + 0.5) == pytest.approx(
                expected, rel=1e-6, abs=0
            )
            optimiser.step()
            scheduler.step(*[loss] * (name == "plateau"))


def test_models_and_the_loop_import_without_ray_mlflow_or_albumentations():
    code = (
        "import sys; sys.modules.update(ray=None, mlflow=None, optuna=None, albumentations=None);"
        "import harness.training.model, harness_plugins.heads, harness_plugins.backbones"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_two_flips_are_drawn_independently(trainer):
    still = {"name": "fundus", "degrees": 0, "zoom": 0, "gain": 0}
    renderer, row = trainer.source(recipe(augmentation=still)).renderer, trainer.corpus.train[:1]
    renderer.prepare(AugmentedSamples.of(row))
    seen = Counter(
        renderer.render(AugmentedSamples.of(row, view)).tobytes() for view in range(1, 201)
    )
    assert len(seen) == 4 and min(seen.values()) > 30


VIT = {"name": "timm", "model": "test_vit", "pretrained": False, "tokens": 0.75}


def test_early_epochs_see_smaller_images_and_fewer_patches(trainer):
    chosen = recipe(backbone=VIT, image_size=128, epochs=3, first_scale=0.5, drop_tokens=0.5)
    training, seen = trainer.start(chosen.but(epoch_share=0.1), 0), []
    block = training.network.bodies[0].model.blocks[0]
    block.register_forward_pre_hook(lambda m, x: seen.append((m.training, *x[0].shape[:2])))
    while not training.finished:
        training.run_epoch()
    assert [shape[1:] for shape in seen if shape[0]] == [(10, 1 + 6), (10, 1 + 14), (10, 1 + 48)]
    assert {shape[2] for shape in seen if not shape[0]} == {1 + 48}


def test_the_average_is_of_the_second_halfs_epochs(trainer):
    chosen = recipe(epochs=4, keep="last", validate_every=4, learning_rate=0.05)
    training, ends = trainer.start(chosen, 0), []
    while not training.finished:
        training.run_epoch()
        ends.append(training.network.learnt_state()["head.out.weight"])
    fit = trainer.fit(chosen.but(keep="average"), 0)
    assert torch.allclose(trainer.fits.weights(fit)["head.out.weight"], (ends[2] + ends[3]) / 2)
    assert ["validation_loss" in epoch for epoch in fit.curves] == [False, False, False, True]


def test_a_last_fit_trains_on_validation_and_keeps_the_earlier_predictions_for_it(trainer):
    pilot, corpus = recipe(keep="last"), trainer.corpus
    last = pilot.but(start_from=pilot, with_validation=True)
    drawn = trainer.source(last).schedule(0).epoch(0).draws.index
    assert sorted(drawn) == sorted([*corpus.train, *corpus.validation])
    for part, unchanged in ("validation", True), ("test", False):
        before, after = (trainer.predict(trainer.fit(r, 0), part) for r in (pilot, last))
        assert np.array_equal(before, after) == unchanged
    with pytest.raises(UserError, match="published"):
        replace(trainer, corpus=replace(corpus, validation=corpus.test)).start(last, 0)


def test_an_ensembles_validation_prediction_never_sees_its_own_label(trainer):
    fits = [trainer.fit(recipe(unfreeze=0, learning_rate=0.02), seed) for seed in range(2)]
    before = Model.of(trainer, fits, Stacking()).predict("validation")
    targets = trainer.corpus.targets.copy()
    targets[trainer.corpus.validation[0]] = 1 - targets[trainer.corpus.validation[0]]
    other = replace(trainer, corpus=replace(trainer.corpus, targets=targets))
    after = Model.of(other, fits, Stacking()).predict("validation")
    assert (before[0] == after[0]).all() and (before != after).any()


@pytest.mark.parametrize("sign", [1, -1, 0])
def test_a_label_that_sums_up_the_others_is_found_and_reconciled(sign):
    findings = np.random.default_rng(0).random((300, 3)) < [0.3, 0.2, 0.01]
    ill = findings.any(axis=1)
    first = {1: ill, -1: ~ill, 0: np.arange(300) % 2}[sign]
    (reconciler := Reconciler(4)).fit(np.column_stack([first, findings]).astype(float))
    assert reconciler.signs.tolist() == [sign, 0, 0, 0]
    # Odds of a finding: 4 by the first label, and 1 by the others. Their geometric mean is 2.
    given = torch.tensor([[0.8 if sign > 0 else 0.2, 0.5, 0, 0]])
    expected = [2 / 3 if sign > 0 else 1 / 3, 2 / 3, 0, 0] if sign else given[0].tolist()
    assert reconciler(given)[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("shared_memory", [10**9, 10**5])
def test_the_loaders_processes_last_and_give_each_epochs_own_batches(
    trainer, monkeypatch, shared_memory
):
    monkeypatch.setattr("harness.allocation.free_shared_memory", lambda: shared_memory)
    source = trainer.source(recipe())
    epochs = [cut(source.schedule(0).epoch(number), 16) for number in range(3)]
    source.prepare(source.schedule(0).part("train"))
    expected = [list(source.batches(pieces)) for pieces in epochs]
    monkeypatch.setattr(hardware, "on_cuda", lambda: True)
    monkeypatch.setattr(hardware, "threads", lambda: 3)
    loader, before, processes = Loader(source), set(active_children()), []
    next(loader.batches(epochs[2]))  # an epoch that is cut short
    for pieces, batches in zip(epochs, expected, strict=True):
        for ours, theirs in zip(loader.batches(pieces), batches, strict=True):
            assert ours.pixels.equal(theirs.pixels) and ours.targets.equal(theirs.targets)
            if not torch.cuda.is_available():  # which would copy it to pinned memory
                assert ours.pixels.is_shared() == (shared_memory == 10**9)
        processes.append(set(active_children()) - before)
    assert len(processes[0]) == 2 and processes[0] == processes[2]
    del loader
    assert set(active_children()) <= before

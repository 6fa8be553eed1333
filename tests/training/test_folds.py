"""Folds, out-of-fold predictions, and models whose members hold out different folds."""

import time
from dataclasses import replace

import numpy as np
import pytest

from conftest import recipe
from harness import api
from harness.errors import UserError
from harness.training.manifest import Evidence
from harness.training.model import Model
from harness_plugins.ensemblers import Stacking

VIT = {"name": "timm", "model": "test_vit", "pretrained": False, "layers": 3, "tokens": 0.8}
SOLVED = recipe(head="ridge", backbone=VIT, image_size=64, unfreeze=0, keep="last")


def test_the_folds_share_out_the_images_outside_the_test_part_by_patient(trainer):
    corpus = replace(trainer.corpus, groups=np.arange(len(trainer.corpus.groups)))
    corpus.groups[corpus.train[1::2]] = corpus.train[:-1:2]
    assert len(corpus.folds) > 3 and list(corpus.folds[0]) == list(corpus.validation)
    assert sorted(np.concatenate(corpus.folds)) == sorted([*corpus.train, *corpus.validation])
    for fold in range(len(corpus.folds)):
        own = corpus.holding_out(fold)
        assert not set(own.groups[own.train]) & set(own.groups[own.validation])
        assert len(own.train) + len(own.validation) == len(corpus.train) + len(corpus.validation)
    with pytest.raises(UserError, match="last fold"):
        corpus.holding_out(len(corpus.folds))


def test_an_out_of_fold_prediction_never_sees_its_own_label(trainer):
    def predictions(targets):
        corpus = replace(trainer.corpus, targets=targets)
        vars(corpus)["folds"] = trainer.corpus.folds  # they are stratified by the labels
        own = replace(trainer, corpus=corpus)
        return own.out_of_fold(own.fit(SOLVED.but(with_validation=True), 0))

    targets, fold = trainer.corpus.targets.copy(), trainer.corpus.folds[2]
    before = predictions(trainer.corpus.targets)
    targets[fold] = 1 - targets[fold]
    changed = np.abs(predictions(targets) - before).max(axis=1) > 0
    assert np.isnan(before[trainer.corpus.test]).all()
    assert sorted(np.flatnonzero(changed)) == sorted(set(trainer.corpus.holding_out(2).train))


def test_a_group_is_judged_on_its_folds_and_predicts_with_its_mean(
    session, trainer, demo_folder, tmp_path
):
    group = [trainer.fit(recipe(validation_fold=fold), 0) for fold in (0, 2)]
    whole = trainer.fit(SOLVED.but(with_validation=True), 0)
    mean = np.mean([trainer.predict(fit, "test") for fit in group], axis=0)
    assert Model(trainer, [group], None).predict("test") == pytest.approx(mean)

    model, corpus = Model(trainer, [group, [whole]], Stacking()), trainer.corpus
    assert list(model.out_of_fold[0]) == sorted([*corpus.folds[0], *corpus.folds[2]])
    (folder := tmp_path / "model").mkdir()
    model.save(folder, "demo", session.row("one", "smoke", 0))
    rows = corpus.validation
    known = Evidence(corpus.targets[rows], model.predict("validation"), corpus.groups[rows])
    known.save(folder, "validation")
    files = [corpus.paths[row] for row in corpus.test]
    for saved in folder, api.export(folder, tmp_path / "exported"):
        found = api.predict(saved, *files).table[list(corpus.task.labels)].to_numpy()
        assert found == pytest.approx(model.predict("test"), abs=0.02)


def test_a_paced_training_anneals_by_its_deadline_and_is_not_taken_for_a_whole_one(trainer):
    training = trainer.start(chosen := recipe(epochs=3, batch_size=8, keep="last"), 0)
    while not training.finished:
        assert training.run_epoch(time.monotonic(), paced=True)
    fit = trainer.finish(training, whole=True)
    assert len(fit.curves) == 3 and training.progress.epochs < 0.5
    assert trainer.stored(chosen, 0) is None


def test_a_table_always_holds_out_the_validation_part(tmp_path):
    with pytest.raises(UserError, match="strategy sets validation_fold"):
        api.bench("demo", settings={"validation_fold": 1}, workdir=tmp_path / "work")

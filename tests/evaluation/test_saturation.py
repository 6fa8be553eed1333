"""A model's surest answers keep their order, from its logits to its figures."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from conftest import recipe
from harness.evaluation.scoring import Scorer
from harness.interfaces.head import Branch
from harness.interfaces.task import Task
from harness.training.network import Network
from harness.training.reconcile import Reconciler
from harness_plugins.ensemblers import Stacking
from harness_plugins.metrics import Grading, Ranking


def sure_logits(labels, offset):
    rng = np.random.default_rng(0)
    targets = np.eye(labels)[rng.integers(labels, size=200)]
    logits = 3 * (2 * targets + rng.normal(size=targets.shape))
    logits[:, 0] += offset
    return targets, logits


def first_auc(kind, targets, probabilities):
    task = Task(kind, tuple("abcdef"[: targets.shape[1]]))
    return Scorer(task, (Ranking(),), "macro_auc").outcomes(targets, probabilities).auc[0, 0]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_whose_probability_rounds_to_one_is_ranked_by_the_others(classes):
    targets, logits = sure_logits(classes, 35)
    rounded = softmax(logits, axis=1).astype(np.float32)
    assert roc_auc_score(targets[:, 0], rounded[:, 0]) < 0.6
    exact = roc_auc_score(targets[:, 0], logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1))
    assert first_auc("multi-class", targets, rounded) == pytest.approx(exact, abs=1e-3)


def test_referable_disease_is_ranked_by_the_grades_below_it():
    targets, logits = sure_logits(3, -35)
    scorer = Scorer(Task("ordinal", tuple("012")), (Grading(referable_from=1),), "kappa")
    found = scorer.figures(targets, softmax(logits, axis=1).astype(np.float32))["referable_auc"]
    exact = roc_auc_score(targets[:, 0], logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1))
    assert found == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("offset", [-150, 25, 60])
def test_a_network_gives_sure_answers_different_probabilities(trainer, offset):
    targets, logits = sure_logits(6, offset)
    network = Network.for_training(trainer.source(recipe()), 0)
    said = network.probabilities([Branch(torch.tensor(logits).float())], precise=True).numpy()
    assert said == pytest.approx(expit(logits), abs=1e-6)
    exact = roc_auc_score(targets[:, 0], logits[:, 0])
    assert roc_auc_score(targets[:, 0], said[:, 0]) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("offset", [-24, 18])
def test_reconciling_and_stacking_keep_that_order(offset):
    targets, logits = sure_logits(3, 0)
    logits = np.c_[logits[:, :1] / 3 + offset, np.full((200, 2), -3.0)]
    reconciler, exact = Reconciler(3), roc_auc_score(targets[:, 0], logits[:, 0])
    reconciler.signs[0] = -1
    reconciled = reconciler(torch.tensor(expit(logits))).numpy()
    stacked = Stacking().combine(
        expit([logits, logits]), {"weights": [0.5] * 2, "exclusive": False}
    )
    for said in reconciled, stacked:
        assert first_auc("multi-label", targets, said) == pytest.approx(exact, abs=1e-3)

"""Parameter importance, on made-up searches whose right answer is known."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from harness.reporting.history import LoggedTrials


def history(trials):
    """Each trial is its parameters, its score after each epoch, and its state."""
    runs, curves = [], {}
    for number, (params, curve, state) in enumerate(trials):
        usual = {"stage": "heads", "epochs": "8", "epoch_share": "1", "learning_rate": "0.002"}
        data = SimpleNamespace(
            params=usual | params,
            metrics={"validation.auc": curve[-1]},
            tags={"harness.state": state},
        )
        runs.append(SimpleNamespace(data=data, info=SimpleNamespace(run_id=number)))
        curves[number] = [SimpleNamespace(step=i, value=v) for i, v in enumerate(curve, 1)]
    return LoggedTrials.of(runs, "auc", lambda run, _: curves[run])


def searched(stopped):
    """Only the sampler helps. Small batches are stopped early, and every epoch adds far more."""
    rng = np.random.default_rng(0)
    for _, sampler, size in product(range(4), "abcd", ["16", "32", "64", "128"]):
        level = 0.5 + 0.02 * (sampler == "a") + rng.normal(0, 0.002)
        epochs, state = (8, "finished") if size == "128" else stopped
        curve = [level + 0.04 * epoch for epoch in range(epochs)]
        yield {"sampler": sampler, "batch_size": size}, curve, state


@pytest.mark.parametrize("stopped, epoch", [((2, "pruned"), 2), ((4, "cut short"), 3)])
def test_importance_ranks_what_helps_and_not_what_was_stopped(stopped, epoch):
    found = history(searched(stopped))
    assert (found.epoch, len(found.heads)) == (epoch, 64)
    assert found.importance()["sampler"] > 0.95


def test_trials_with_other_training_are_left_out():
    odd = {"sampler": "b", "batch_size": "16"}
    others = [
        (odd | {"epochs": "2"}, [0.9, 0.99], "finished"),
        (odd | {"epoch_share": "0.1"}, [0.1] * 8, "finished"),
        (odd | {"stage": "fine-tuning"}, [0.99] * 8, "finished"),
        (odd, [0.2, 0.3], "cut short"),
    ]
    found = history([*others, *searched((2, "pruned"))])
    assert (found.epoch, len(found.heads), len(found.trials)) == (2, 64, 68)


def test_a_heads_parameter_gets_no_credit_for_the_head():
    rng, trials = np.random.default_rng(0), []
    for _, head, layers in product(range(12), "abcd", "12"):
        params = {"head": head} | ({"head.layers": layers} if head == "a" else {})
        params["head.width"] = "64" if head == "a" else "128"
        trials.append((params, [0.5 + 0.1 * (head == "a") + rng.normal(0, 0.01)] * 8, "finished"))
    assert history(trials).importance()["head"] > 0.95


def test_too_few_comparable_trials_give_no_importance():
    assert history([]).importance() == {}
    assert history(searched((2, "cut short"))).importance().keys() == {"sampler"}
    assert history(list(searched((2, "pruned")))[:7]).importance() == {}

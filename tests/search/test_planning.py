"""The search's decisions, without Ray."""

import sys

import numpy as np
import pytest

from conftest import recipe
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.errors import MissingWeightsError
from harness.execution.cluster import guard
from harness.execution.jobs import TrainJob, Update
from harness.execution.pool import share_out
from harness.search.gather import find_candidates
from harness.search.history import Trial
from harness.training import sizing
from harness_plugins.backbones import Timm
from harness_plugins.strategies.cost_aware import selection
from playing import candidates, play, stored_history


@pytest.mark.parametrize(
    "nodes, workers, gigabytes, expected",
    [
        ([(2, 0)], None, 24, (2, {"CPU": 1}, 2, 2)),
        ([(64, 0)], None, 256, (16, {"CPU": 4}, 16, 64)),
        ([(64, 0)], None, 8, (4, {"CPU": 16}, 2, 64)),
        ([(8, 0)], 1, 24, (1, {"CPU": 8}, 1, 8)),
        ([(2, 0)], 3, 24, (3, {"CPU": 0.6666}, 3, 1)),
        ([(16, 2)], None, 24, (2, {"CPU": 8, "GPU": 1}, 2, 8)),
        ([(16, 2)], 5, 24, (5, {"CPU": 3, "GPU": 0.3333}, 5, 3)),
        ([(64, 0), (32, 4), (6, 2)], None, None, (6, {"CPU": 3, "GPU": 1}, 6, 3)),
        ([(0, 0), (48, 0), (16, 0)], None, None, (32, {"CPU": 2}, 32, 2)),
    ],
)
def test_cpus_and_gpus_are_shared_out(nodes, workers, gigabytes, expected):
    nodes = [{"CPU": cpus, "GPU": gpus} for cpus, gpus in nodes]
    pool = share_out(nodes, workers, gigabytes)
    assert (pool.workers, pool.resources, pool.fine_tunings, pool.threads_for(1)) == expected
    assert pool.places(nodes) >= pool.workers


def test_the_guard_fails_loudly_if_ray_has_changed(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray._private.node", type("Module", (), {"Node": object}))
    with pytest.raises(RuntimeError, match="metadata"):
        guard()


@pytest.mark.parametrize("seconds, size", [(600, 224), (300, 154), (50, None)])
def test_a_short_budget_gets_smaller_images_that_suit_the_patches(
    trainer, monkeypatch, seconds, size
):
    dinov2 = {"name": "timm", "model": "vit_small_patch14_dinov2", "pretrained": False}
    options = Options(settings={"backbone": dinov2})
    found = find_candidates(load_benchmark("demo"), options, "quick", trainer.corpus.task, False)
    found = found.narrowed(found.backbones)
    monkeypatch.setattr(
        sizing, "feature_seconds", lambda source, *_: source.recipe.image_size**2 / 100
    )
    if size is None:
        with pytest.raises(sizing.UnaffordableError) as raised:
            sizing.affordable(trainer, found.base, 0, seconds, shrink=True)
        assert raised.value.seconds == pytest.approx(98**2 / 100, abs=20)
    else:
        assert sizing.affordable(trainer, found.base, 0, seconds, shrink=True).image_size == size
        assert ("ievit" in [head.title for head in found.at_most(size).heads]) == (size == 224)


def test_a_larger_limit_continues_the_search(trainer, tmp_path):
    play(trainer, first := stored_history(tmp_path / "journal"), None, trials=5)
    play(trainer, second := stored_history(tmp_path / "journal"), None, trials=9)
    assert second.trials[: len(first.trials)] == first.trials
    assert (len(first.counted("heads")), len(second.counted("heads"))) == (5, 9)


def test_no_trial_varies_what_the_user_set(trainer, tmp_path):
    settings = {"head.layers": 3, "batch_size": 24, "sampler": "lp-ros"}
    play(
        trainer,
        history := stored_history(tmp_path / "journal"),
        None,
        trials=19,
        settings=settings,
    )
    recipes = [trial.job.recipe for trial in history.counted("heads")]
    assert {(r.head.layers, r.batch_size, r.sampler.name) for r in recipes} == {(3, 24, "lp-ros")}
    assert len({r.head.name for r in recipes}) == 9


def test_a_search_goes_on_without_a_backbone_that_it_cannot_get(trainer, monkeypatch, capsys):
    def weights_key(self):
        if self.model == "test_vit":
            raise MissingWeightsError("No weights.")

    monkeypatch.setattr(Timm, "weights_key", weights_key)
    assert [b.model for b in candidates(trainer).with_weights().backbones] == ["test_resnet"]
    assert "without test_vit" in capsys.readouterr().err


def test_only_a_clear_lead_displaces_the_favourite():
    def trial(number, lead, noise):
        scores = np.random.default_rng(number).normal(0.8 + lead, noise, 64).tolist()
        job, last = TrainJob(seed=0, recipe=recipe()), Update(out_of_fold=[0.8 + lead, *scores])
        return Trial(number=number, study="", number_in_study=number, job=job, last=last)

    leads = np.random.default_rng(0).normal(-0.01, 0.03, 100)
    field = [trial(0, 0, 0), *(trial(n, lead, 0.03) for n, lead in enumerate(leads, 1))]
    assert leads.max() > 0.04 and selection.champion(field).number == 0
    assert selection.champion([*field, trial(101, 0.02, 0.002)]).number == 101


def test_a_search_gives_up_on_failures_and_can_be_tried_again(trainer, tmp_path):
    play(trainer, first := stored_history(tmp_path / "journal"), None, trials=19, state="failed")
    assert len(first.trials) == 12
    play(trainer, second := stored_history(tmp_path / "journal"), None, trials=19)
    assert len(second.found("heads")) == 19
    assert second.counted("heads")[0].job == first.trials[0].job


def test_parameters_given_with_a_head_are_pinned_and_heads_that_refuse_them_are_left_out(trainer):
    [head] = candidates(trainer, settings={"head": {"name": "ctran", "width": 96}}).heads
    assert (head.component.width, list(head.space)) == (96, ["layers"])
    names = [head.title for head in candidates(trainer, settings={"head.layers": 1}).heads]
    assert "iecte" in names and "ieect" not in names


def test_a_pinned_unfreeze_is_never_lowered(trainer, tmp_path):
    play(trainer, history := stored_history(tmp_path / "journal"), 900, settings={"unfreeze": 0.5})
    assert {trial.recipe.unfreeze for trial in history.counted("fine-tuning")} == {0.5}
    assert all(trial.job.recipe.frozen for trial in history.counted("heads"))


def test_a_backbone_without_a_space_has_no_variants(trainer):
    assert candidates(trainer, only=["ievit-dpd"]).variants == [{}]


def test_a_head_on_stored_features_needs_no_time_for_them(trainer):
    with pytest.raises(sizing.UnaffordableError):
        sizing.affordable(trainer, chosen := recipe(unfreeze=0, views=1), 0, 0, shrink=False)
    trainer.fit(chosen, 0)
    assert sizing.affordable(trainer, chosen.but(batch_size=8), 0, 0, shrink=False)

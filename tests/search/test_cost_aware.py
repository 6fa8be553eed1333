"""What the default strategy buys, on a simulated clock."""

from copy import copy
from dataclasses import replace
from functools import cache

import pytest

from harness import api
from harness.errors import UserError
from harness.execution.pool import share_out
from harness.search.forecast import forecast
from harness.search.simulation import Machine
from harness.testing import example_candidates, example_state
from harness_plugins.strategies import CostAware
from playing import play, stored_history
from searching import runs

CORES, GPUS = [{"CPU": 2}], [{"CPU": 32, "GPU": 4}]
SLOW, FAST = Machine(0.05), Machine(0.01)


@cache
def played(budget, machine, gpus=False):
    pool = share_out(GPUS if gpus else CORES, None, 24)
    state = replace(example_state(example_candidates(), budget, None), pool=pool)
    return forecast("", CostAware(), state, machine), state.history


@pytest.mark.parametrize(
    "budget, machine, gpus",
    [(120, SLOW, False), (600, SLOW, False), (1800, FAST, False), (300, FAST, True)],
)
def test_the_budget_and_the_workers_are_used(budget, machine, gpus):
    plan, _ = played(budget, machine, gpus)
    assert 0.9 * budget < plan.seconds < 1.05 * budget and plan.busy > 0.9


def test_the_first_trial_is_a_solved_head_with_all_the_cores():
    first = played(600, SLOW)[1].trials[0]
    assert first.recipe.solved and first.job.threads == 2


def test_from_ten_minutes_each_of_the_papers_knobs_has_two_values_at_equal_cost():
    history = played(600, SLOW)[1]
    heads = [trial for trial in history.found("heads") if trial.study.startswith("heads")]
    for knob in "k", "layers":
        assert (
            len({getattr(t.recipe.head, knob) for t in heads if hasattr(t.recipe.head, knob)}) > 1
        )
    assert len({trial.recipe.batch_size for trial in heads}) > 1
    assert {trial.job.seconds for trial in heads[:7]} == {12}
    ensemblers = [trial.job.ensembler for trial in history.found("ensemble")]
    assert len({one["a"] for one in ensemblers if "a" in one}) > 1


def test_no_ensemble_is_scored_twice():
    jobs = [trial.job.model_dump_json() for trial in played(600, SLOW)[1].found("ensemble")]
    assert len(set(jobs)) == len(jobs) > 4


def test_fine_tunings_hold_out_one_fold_after_another_and_all_join_the_winner():
    history = played(1800, FAST)[1]
    tunings = history.found("fine-tuning")
    assert [trial.recipe.validation_fold for trial in tunings] == [0, 1, 2, 3]
    assert all(t.recipe.start_from.validation_fold == t.recipe.validation_fold for t in tunings)
    assert {t.members[0] for t in tunings} <= set(CostAware().shortlist(history)[0].members)


def test_more_time_buys_more_members_and_larger_images():
    (short, early), (long, late) = played(120, SLOW), played(1800, FAST)
    sizes = [max(t.recipe.image_size for t in one.found("heads")) for one in (early, late)]
    assert long.members > 2 * short.members and sizes[1] >= 2 * sizes[0]


def test_a_dry_run_logs_and_trains_nothing(demo_folder, workdir):
    [plan] = api.dry_run("demo", trials=20, data=demo_folder, workdir=workdir).searches
    trained = [step.trials for step in plan.steps if step.stage in ("heads", "fine-tuning")]
    assert sum(trained) == 20
    assert not runs(workdir, "trial") and not list(workdir.glob("fits/*/*"))


def test_a_budget_in_which_no_model_fits_is_refused_and_costs_nothing(
    demo_folder, workdir, without_ray, monkeypatch
):
    monkeypatch.setattr("harness.training.sizing.feature_seconds", lambda *_: 700)
    options = {"search": True, "budget": "100s", "data": demo_folder, "workdir": workdir}
    with pytest.raises(UserError, match=r"too short .* --budget 12\d\ds"):
        api.bench("demo", **options)
    assert [float(path.read_text()) for path in workdir.glob("studies/*.spent")] == [0]


def test_a_fine_tuning_that_ends_before_fold_zeros_keeps_its_weights():
    history = copy(played(1800, FAST)[1])
    first, second, *_ = history.found("fine-tuning")
    history.trials = [trial for trial in history.trials[: second.number + 1] if trial is not first]
    assert second in CostAware().shortlist(history)[1:]


@pytest.mark.parametrize(
    "settings", [{"head": ["ev1", "ridge"]}, {"head": "linear", "unfreeze": 0}]
)
def test_a_narrowed_search_ends_in_an_ensemble(trainer, tmp_path, settings):
    settings = settings | ({"backbone": "toy-patches"} if "unfreeze" in settings else {})
    play(trainer, history := stored_history(tmp_path / "j"), 900, settings=settings)
    assert CostAware().shortlist(history)[0].job.stage == "ensemble"

"""Strategies on a simulated clock, and in a real search without Ray."""

import random
from dataclasses import replace

import pytest
from optuna.storages import InMemoryStorage

from harness import api
from harness.errors import UserError
from harness.plugin import Proposal, TrainJob, TrialHistory
from harness.search.simulation import MadeUpOutcomes
from harness.testing import check, example_candidates, example_state, simulate
from harness_plugins.strategies import CostAware, Tpe
from searching import runs


def played(strategy, budget=None, trials=None, workers=1, **settings):
    state = example_state(example_candidates(**settings), budget, trials, workers)
    return simulate(strategy, state), state.history


def test_trials_below_the_median_of_the_earlier_ones_stop_at_a_rung():
    _, history = played(Tpe(), trials=7, unfreeze=0)
    # Their scores are above 0.8 by 0, 37, 74, 11, 48, 85 and 22 ten-thousandths.
    pruned = [(t.number, len(t.last.curves)) for t in history.trials if t.last.state == "pruned"]
    assert pruned == [(3, 2), (6, 2)]
    assert [trial.number for trial in Tpe().shortlist(history)] == [5]


def test_a_resumed_search_prunes_by_the_trials_from_before():
    storage, state = InMemoryStorage(), example_state(example_candidates(unfreeze=0), None, 3)
    simulate(Tpe(), replace(state, history=TrialHistory(storage, 0)))
    simulate(Tpe(), state := replace(state, history=TrialHistory(storage, 0), most_trials=4))
    assert state.history.trials[3].last.state == "pruned"


def test_the_baseline_fine_tunes_no_more_at_once_than_the_memory_allows():
    state = example_state(example_candidates(), None, 16, workers=4)
    state, at_once = replace(state, pool=replace(state.pool, fine_tunings=1)), []

    def outcome(number, job):
        at_once.append(sum(t.last.state == "running" for t in state.history.counted("fine-tuning")))
        return MadeUpOutcomes(state)(number, job)

    simulate(Tpe(), state, outcome)
    assert max(at_once) == 1 and state.history.trials[1].job.stage == "fine-tuning"


def test_pinned_epochs_that_never_fit_leave_their_cause():
    _, history = played(Tpe(), budget=100, epochs=90)
    assert not Tpe().shortlist(history) and "larger --budget" in history.trials[0].last.error


def test_more_workers_finish_the_same_trials_sooner():
    (alone, _), (together, history) = (played(CostAware(), trials=12, workers=n) for n in (1, 4))
    assert len(history.counted("heads")) == 12 and together < 0.6 * alone


class Endless(Tpe):
    def propose(self, state):
        return super().propose(replace(state, most_trials=None, elapsed=0))


class Unpinned(Tpe):
    def propose(self, state):
        job = TrainJob(seed=0, recipe=state.candidates.base.but(batch_size=8))
        return Proposal("own", lambda _: job) if state.may_train else None


class Wayward(Tpe):
    def propose(self, state):
        job = state.train_job(state.candidates.base, {"learning_rate": random.random()})
        return Proposal("own", lambda _: job) if state.may_train else None


@pytest.mark.parametrize("faulty, advice", [(Unpinned, "pinned"), (Wayward, "Two searches differ")])
def test_the_checks_say_what_is_wrong_with_a_strategy(faulty, advice):
    [failed] = [finding for finding in check(faulty) if finding.status == "failed"]
    assert advice in failed.advice


def test_a_strategy_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr("harness.search.simulation.SPARE_TRIALS", 10)
    with pytest.raises(UserError, match="never ends"):
        played(Endless(), trials=3)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"search": True, "strategy": "tep"}, "tpe"),
        ({"strategy": "tpe"}, "--search"),
        ({"strategy": "tpe", "vary": {"ensembler": ["average", "greedy"]}}, "no ensemble"),
    ],
)
def test_a_wrong_strategy_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        api.bench("demo", workdir=tmp_path / "work", **options)


def test_a_chosen_strategy_searches_and_has_a_row_of_its_own(demo_folder, workdir, without_ray):
    options = {"data": demo_folder, "workdir": workdir, "settings": {"backbone": "toy-patches"}}
    [row] = api.bench("demo", search=True, strategy="tpe", trials=3, **options).rows
    trials = runs(workdir, "trial")
    assert [run.data.params["stage"] for run in trials][:2] == ["heads", "fine-tuning"]
    assert (row.name, row.status, len(trials)) == ("search strategy=tpe", "finished", 3)
    best = max(run.data.metrics["validation.model_score"] for run in trials)
    assert row.validation["model_score"] == pytest.approx(best)

"""Checks for search strategies, on simulated searches."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from optuna.storages import InMemoryStorage

from harness.execution.jobs import TrialJob, Update
from harness.search.history import TrialHistory
from harness.search.simulation import MadeUpOutcomes, simulate
from harness.search.strategy import Strategy
from harness.testing.samples import require
from harness.testing.searches import example_candidates, example_state

BUDGET, TRIALS = 100, 24


def keeps_to_the_budget(strategy: Strategy) -> None:
    for workers in 1, 2:
        state = example_state(example_candidates(), BUDGET, None, workers)
        took = simulate(strategy, state)
        require(
            took <= BUDGET, f"It took {took:.0f} s of {BUDGET}. Keep to `state.seconds_to_train`."
        )
        winners = strategy.shortlist(state.history)[:1]
        require(winners and winners[0].members, "Begin shortlist() with a trial that has a model.")


def keeps_to_the_trials_and_pins(strategy: Strategy) -> None:
    state = example_state(example_candidates(batch_size=24), None, TRIALS, workers=3)
    simulate(strategy, state)
    count = len(state.history.counted("heads", "fine-tuning"))
    require(0 < count <= TRIALS, f"{count} trials trained, of {TRIALS}. Ask `state.may_train`.")
    trained = state.history.counted("heads", "fine-tuning", "cross-validation")
    pinned = all(trial.recipe.batch_size == 24 for trial in trained)
    require(pinned, "A pinned setting was changed. Make jobs with `state.train_job`.")


def repeats_after_resuming(strategy: Strategy) -> None:
    state = example_state(example_candidates(), None, TRIALS)
    simulate(strategy, state)
    storage, jobs = InMemoryStorage(), [trial.job for trial in state.history.trials]

    outcome = MadeUpOutcomes(replace(state, history=TrialHistory(storage, 0)))

    def interrupted(number: int, job: TrialJob) -> Iterator[tuple[float, Update]]:
        if number == len(jobs) // 2:
            raise InterruptedError
        return outcome(number, job)

    with suppress(InterruptedError):
        simulate(strategy, replace(state, history=TrialHistory(storage, 0)), interrupted)
    simulate(strategy, resumed := replace(state, history=TrialHistory(storage, 0)))
    same = [trial.job for trial in resumed.history.trials] == jobs
    require(same, "Two searches differ. Decide from `state` alone, and take chance from Optuna.")


def gives_up_on_failures(strategy: Strategy) -> None:
    state = example_state(example_candidates(), BUDGET, None)
    simulate(strategy, state, lambda *_: iter([(0.01, Update(state="failed", error="A fault."))]))
    require(not strategy.shortlist(state.history), "Leave failed trials out of shortlist().")


CHECKS = (
    keeps_to_the_budget,
    keeps_to_the_trials_and_pins,
    repeats_after_resuming,
    gives_up_on_failures,
)

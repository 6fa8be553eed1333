"""What is left of a search's time, trials and threads."""

import math
from functools import cached_property

from harness.plugin import Recipe, SearchState, speed_up
from harness_plugins.strategies.cost_aware.selection import fine_tuned_members, frozen_members

ENSEMBLE_SECONDS = 3


class Budget:
    """A search's state, and the sums that every kind of trial needs. Seconds may be infinite."""

    def __init__(self, state: SearchState, trials_per_fine_tuning: int) -> None:
        self.state, self.history, self.costs = state, state.history, state.costs
        self.candidates, self.pool = state.candidates, state.pool
        self.total = (state.budget or math.inf) * state.pool.workers
        """The seconds of all workers together."""
        quota = state.most_trials // trials_per_fine_tuning if state.most_trials else math.inf
        tunings = len(self.history.counted("fine-tuning"))
        self.fine_tunings_left = max(0, quota - tunings) if self.candidates.fine_tunes else 0
        kept = self.fine_tunings_left if state.most_trials else 0
        self.may_train_heads = state.trials_left - kept > 0

    @cached_property
    def members(self) -> list[Recipe]:
        """Those that the winner would have now."""
        chosen = *fine_tuned_members(self.history), *frozen_members(self.history)
        return [trial.recipe for trial in chosen]

    @cached_property
    def left(self) -> float:
        """The seconds until training must end, so that the ensemble is ready in time."""
        coming = [t.recipe for t in self.state.running if t.job.stage == "fine-tuning"]
        return self.state.seconds_left([*self.members, *coming]) - ENSEMBLE_SECONDS

    @property
    def free_threads(self) -> float:
        if not self.pool.shares_cores:
            return math.inf
        return self.pool.threads_for(1) - sum(trial.job.threads for trial in self.state.running)

    def for_fine_tuning(self, recipe: Recipe, threads: int) -> float:
        """Seconds for one that starts now to train, so that it can still predict and be saved."""
        speed = speed_up(threads, self.pool.threads)
        validating = self.costs.predicting(recipe, "validation") / speed
        # Its neighbours start at the same time, and their test predictions run beside its own.
        together = max(1, min(self.pool.fine_tunings, self.pool.threads_for(1) // threads))
        together = together if self.pool.shares_cores else self.pool.workers
        left = self.state.seconds_left([*self.members, *[recipe] * together])
        return left - ENSEMBLE_SECONDS - validating

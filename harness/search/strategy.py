"""A strategy decides which trials a search runs, and which of them wins."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.execution.jobs import EnsembleJob, TrainJob, TrialJob
from harness.execution.pool import Pool
from harness.interfaces.component import Component
from harness.search.candidates import Candidates
from harness.search.history import Proposal, Trial, TrialHistory
from harness.search.plan import Plan

CLOSING_SECONDS = 6
"""Stopping Ray, and scoring and logging the winner, apart from its passes over the test images."""
FAILURES_IN_A_ROW = 12


@dataclass(frozen=True)
class SearchState:
    """All that a strategy may know."""

    candidates: Candidates
    plan: Plan
    """The budget, and what the backbones cost on this machine."""
    pool: Pool
    most_trials: int | None
    """How many may train in all: `--trials`."""
    last_fits: bool
    """Whether the winner's members may train on with the validation part."""
    history: TrialHistory
    running: Sequence[Trial] = ()
    elapsed: float = 0.0

    @property
    def seconds_left(self) -> float:
        """For trials, less the time for frozen backbones to predict the test part. Or infinite."""
        closing = CLOSING_SECONDS + self.plan.images["test"] * sum(self.plan.cost.values())
        return (self.plan.budget or math.inf) - self.elapsed - closing

    @property
    def seconds_to_train(self) -> float:
        """`seconds_left`, less the time for the costliest fine-tuning so far to predict."""
        recipes = [trial.recipe for trial in self.history.counted("fine-tuning")]
        # Costs were measured with the whole machine, and a worker validates with its own share.
        costs = (
            self.pool.workers * self.plan.predicting(r, "validation")
            + self.plan.predicting(r, "test")
            for r in recipes
        )
        return self.seconds_left - max(costs, default=0)

    @property
    def may_train(self) -> bool:
        """Whether the limits allow another `TrainJob`. Not after many failures in a row."""
        count = len(self.history.counted("heads", "fine-tuning"))
        within = count < (self.most_trials or math.inf) and self.seconds_to_train > 1
        failing = self.history.failing(FAILURES_IN_A_ROW, "heads", "fine-tuning")
        return not count or (within and not failing)

    def train_job(
        self, start: Recipe, changes: Table, *adjustable: str, prunable: bool = False
    ) -> TrainJob:
        """A job for a recipe with these changes, in which the user's pinned settings hold."""
        return TrainJob(
            seed=self.history.seed,
            recipe=self.candidates.held(start, changes),
            adjustable=self.candidates.adjustable(adjustable),
            prunable=prunable,
        )


class Strategy(Component):
    """A search's policy. It only decides: it reads no clock, file or device, and keeps no state."""

    kind = "strategy"
    ensembles: ClassVar[bool] = False
    """Whether it proposes ensembles. If not, a setting for the ensembler is refused."""

    @abstractmethod
    def propose(self, state: SearchState) -> Proposal | None:
        """The trial for a free worker. None waits for those running, or else ends the search."""

    def allot(self, job: TrialJob, state: SearchState) -> None:
        """Set the threads and the time of a job that starts now: by default, half of the rest."""
        job.threads = state.pool.threads
        if not isinstance(job, EnsembleJob):
            # Not all of it: a job's time runs only once its worker has started.
            job.seconds = max(state.seconds_to_train / 2, 1) if state.plan.budget else None

    def shortlist(self, history: TrialHistory) -> list[Trial]:
        """The winner so far, then any other trials whose weights are to be kept."""
        found = history.found("heads", "fine-tuning", "ensemble")
        return sorted(found, key=lambda trial: -trial.score)[:1]

    @property
    def trials_to_fine_tune(self) -> int:
        """The smallest `--trials` with which it fine-tunes a backbone."""
        return 2

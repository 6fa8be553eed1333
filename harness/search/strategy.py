"""A strategy decides which trials a search runs, and which of them wins."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.execution.jobs import TrainJob
from harness.execution.pool import Pool
from harness.interfaces.component import Component
from harness.search.candidates import Candidates
from harness.search.costs import CostModel
from harness.search.history import Proposal, Trial, TrialHistory

FAILURES_IN_A_ROW = 12


@dataclass(frozen=True)
class SearchState:
    """All that a strategy may know."""

    candidates: Candidates
    pool: Pool
    images: Mapping[str, int]
    """In each part. The test part has none if it is to stay unscored."""
    folds: int
    """How many a recipe's `validation_fold` may name. 1 if the validation part must stay apart."""
    budget: float | None
    most_trials: int | None
    """How many may train in all: `--trials`."""
    history: TrialHistory
    running: Sequence[Trial] = ()
    elapsed: float = 0.0

    @property
    def costs(self) -> CostModel:
        return CostModel(self.history, self.images, self.pool.threads)

    def seconds_left(self, members: Iterable[Recipe]) -> float:
        """For trials, if the winner is to have these members. Infinite without a budget."""
        closing = self.costs.closing(members, self.pool.workers)
        return (self.budget or math.inf) - self.elapsed - closing

    @property
    def seconds_to_train(self) -> float:
        """`seconds_left` if the winner is the costliest model so far, which must also validate."""
        trained = self.history.counted("heads", "fine-tuning")
        recipes = [trial.recipe for trial in trained if not trial.last.needs]
        dearest = sorted(recipes, key=lambda recipe: self.costs.predicting(recipe, "test"))[-1:]
        validating = sum(self.costs.predicting(r, "validation") for r in dearest if not r.frozen)
        return self.seconds_left(dearest) - validating

    @property
    def trials_left(self) -> float:
        """How many more `TrainJob`s may run. None after many failures, or if no model fits."""
        trained = self.history.counted("heads", "fine-tuning")
        cheap = [t for t in trained if len(t.recipe.backbone) <= len(self.candidates.base.backbone)]
        hopeless = any(t.last.needs for t in cheap) and not any(t.members for t in trained)
        if hopeless or self.history.failing(FAILURES_IN_A_ROW, "heads", "fine-tuning"):
            return 0
        return (self.most_trials or math.inf) - len(trained)

    @property
    def may_train(self) -> bool:
        """Whether the limits allow another `TrainJob`. The first is always allowed."""
        first = not self.history.counted("heads", "fine-tuning")
        return first or (self.trials_left > 0 and self.seconds_to_train > 1)

    def train_job(
        self,
        start: Recipe,
        changes: Table,
        *,
        seconds: float = math.inf,
        paced: bool = False,
        prunable: bool = False,
    ) -> TrainJob:
        """A job for a recipe with these changes, in which the user's pinned settings hold.

        Pinned epochs are whole ones, so then it isn't paced.
        """
        pinned, timed = self.candidates.pinned.keys(), math.isfinite(seconds)
        return TrainJob(
            seed=self.history.seed,
            threads=self.pool.threads,
            recipe=self.candidates.held(start, changes),
            seconds=seconds if timed else None,
            paced=paced and timed and pinned.isdisjoint(["epochs", "epoch_share"]),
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

    def seconds_for(self, job: TrainJob, state: SearchState) -> float:
        """The most that a job may take if it starts or resumes now: by default, half of the rest.

        The same limit holds for any features that it must compute first.
        """
        return state.seconds_to_train / 2

    def shortlist(self, history: TrialHistory) -> list[Trial]:
        """The winner so far, then any other trials whose weights are to be kept."""
        found = history.found("heads", "fine-tuning", "cross-validation", "ensemble")
        return sorted(found, key=lambda trial: -trial.score)[:1]

    @property
    def trials_to_fine_tune(self) -> int:
        """The smallest `--trials` with which it fine-tunes a backbone."""
        return 2

"""A search as a queue of jobs: it asks the strategy for trials, and keeps their history."""

from collections.abc import Callable
from dataclasses import replace

from harness.config.benchmark import Table
from harness.execution.jobs import TrainJob, TrialJob, Update
from harness.search.history import Trial
from harness.search.strategy import SearchState, Strategy

FIRST_FEATURES_SHARE = 0.7
"""Of the time left, for the features of a search's first model."""
FIRST_TRIAL_SECONDS = 60
"""However little of the budget is left, a search's first model may train this long."""


class TrialListener:
    """Hears of a search's trials. This one does nothing with that."""

    def updated(self, trial: Trial) -> None:
        """Before the update is stored, so that a resumed search repeats what a kill cut off."""

    def stored(self, trial: Trial) -> None:
        """After that."""

    def lost(self, trial: Trial) -> None:
        """Its worker has died, and it will get another."""


class TrialQueue:
    """The `Queue` of a search. `clock` gives the seconds that the search has taken."""

    def __init__(
        self,
        strategy: Strategy,
        state: SearchState,
        clock: Callable[[], float],
        listener: TrialListener,
    ) -> None:
        self._strategy, self._state, self._clock, self._listener = strategy, state, clock, listener
        self._history = state.history
        self._started: dict[int, float] = {}
        self._unfinished = [t for t in self._history.trials if t.last.state == "running"]

    def take(self) -> tuple[int, TrialJob] | None:
        running = [self._history.trials[number] for number in self._started]
        state = replace(self._state, running=running, elapsed=self._clock())
        if first := next(iter(self._history.found("heads")), None):  # it may have had to shrink
            state = replace(state, candidates=state.candidates.at_most(first.recipe.image_size))
        if self._unfinished:
            trial = self._unfinished.pop(0)
        elif proposal := self._strategy.propose(state):
            trial = self._history.ask(proposal)
        else:
            return None
        if isinstance(trial.job, TrainJob):
            self._limit(trial.job, state)
        self._started[trial.number] = self._clock() - trial.seconds
        return trial.number, trial.job

    @property
    def idle(self) -> bool:
        """Whether no trial is running."""
        return not self._started

    def _limit(self, job: TrainJob, state: SearchState) -> None:
        """Keep a job that starts or resumes now within the budget."""
        job.threads = min(job.threads, state.pool.threads_for(1))
        if state.budget is None:
            job.seconds, job.feature_seconds, job.paced = None, None, False
            return
        most = job.feature_seconds = max(self._strategy.seconds_for(job, state), 1)
        if job.recipe.frozen and not self._history.found("heads", "fine-tuning"):
            job.feature_seconds = FIRST_FEATURES_SHARE * state.seconds_left([job.recipe])
            job.shrinkable = "image_size" not in state.candidates.pinned
            most = max(most, FIRST_TRIAL_SECONDS)
        job.seconds = min(job.seconds or most, most)

    def put_back(self, number: int) -> None:
        del self._started[number]
        self._unfinished.append(trial := self._history.trials[number])
        self._listener.lost(trial)

    def prunes(self, number: int, update: Update) -> bool:
        trial = self._history.trials[number]
        return _is_prunable(trial.job) and self._history.trails(trial, update)

    def record(self, number: int, update: Update) -> None:
        trial = self._history.trials[number]
        if update.recipe and isinstance(trial.job, TrainJob):
            trial.job.recipe = update.recipe  # its size is settled, and a resumed trial keeps it
        trial.last = update.model_copy(update={"recipe": None} | self._overruled(trial.job, update))
        trial.seconds = self._clock() - self._started[number]
        self._listener.updated(trial)
        if update.state != "running":
            del self._started[number]
            self._history.tell(trial)
        elif not (_is_prunable(trial.job) and trial.recipe.frozen):  # those are soon run again
            self._history.save(trial)
        self._listener.stored(trial)

    def _overruled(self, job: TrialJob, update: Update) -> Table:
        """A trial that ran out of time competes as it is, but not if its epochs were pinned."""
        if update.state != "cut short" or self._state.candidates.pinned_epochs is None:
            return {}
        why = "The pinned epochs don't fit in the time. Give a larger --budget, or fewer epochs."
        state = "pruned" if _is_prunable(job) else "failed"
        return {"state": state, "error": why, "curves": update.curves[:-1]}


def _is_prunable(job: TrialJob) -> bool:
    return isinstance(job, TrainJob) and job.prunable

"""How much of the budget is left, and for what."""

import math

from harness.plugin import HEADS_SHARE, EnsembleJob, RefitJob, SearchState, Trial, TrialJob
from harness_plugins.strategies.staged.selection import members, winner

HEADS_PASSES = 4
"""Within their share, heads get the time of so many backbone passes over the training part."""
MIN_HEAD_STAGE_SECONDS = 40
"""Head trials get at least this long, unless that exceeds their share of the budget."""
USUAL_HEAD_EPOCHS = 8
HEAD_TRIALS = 40
"""So many fit in the stage's time, if each takes as long as it may."""
SHORTEST_TRIAL = 1.5
LAST_FIT_RATIO = 0.4
"""A last fit's time, beside that of the fine-tuning that it goes on from."""
PINNED_LAST_FIT_RATIO = 1.5
"""With pinned epochs it has as many as the fine-tuning, on more images and all at full size."""
ENSEMBLE_SECONDS = 8
LAST_FIT_OVERRUN = 6
"""Seconds that a last fit may take from the search's close, since it is lost if cut short."""


class BudgetAllocator:
    """The seconds that each stage and trial may take. Without a budget, they are infinite."""

    def __init__(self, state: SearchState) -> None:
        self.state, self.plan, self.history = state, state.plan, state.history
        self.budget = state.plan.budget or math.inf
        self.lanes = state.pool.fine_tunings
        self.pinned_epochs = state.candidates.pinned_epochs
        self.one_head = len(state.candidates.heads) == 1
        """If so, tuning that head is the point of the search, and its stage gets the most."""

    @property
    def heads_stage(self) -> float:
        least, most = (share * self.budget for share in HEADS_SHARE)
        first_backbone = next(iter(self.plan.cost.values()), 0)
        wanted = HEADS_PASSES * self.plan.images["train"] * first_backbone
        return most if self.one_head else min(max(least, wanted, MIN_HEAD_STAGE_SECONDS), most)

    def for_trials(self) -> float:
        """Seconds left, once the test predictions of any possible member have theirs."""
        closing = sum(self.plan.predicting(trial.recipe, "test") for trial in self._tuned())
        return self.state.seconds_left - closing

    def for_heads(self) -> float:
        spent = sum(t.seconds for t in self.history.counted("heads")) / self.state.pool.workers
        return min(self.heads_stage - spent, self.for_trials() - ENSEMBLE_SECONDS)

    def for_fine_tuning(self) -> float:
        """For one that starts now. Its last fit, and those of the others, have their time."""
        ratio = PINNED_LAST_FIT_RATIO if self.pinned_epochs else LAST_FIT_RATIO
        ratio *= self.state.last_fits
        promised = ratio * sum(trial.seconds for trial in self._tuned()) / self.lanes
        return (self.for_trials() - ENSEMBLE_SECONDS - promised) / (1 + ratio)

    def without_last_fit(self) -> list[Trial]:
        """The winner's whole members that have had none yet, the quickest first."""
        chosen = winner(self.history) if self.state.last_fits else None
        jobs = (trial.job for trial in self.history.counted("last fit"))
        begun = {job.original for job in jobs if isinstance(job, RefitJob)}
        makers = [
            self.history.maker(f) for f in (chosen.members if chosen else []) if f not in begun
        ]
        return sorted((t for t in makers if t.last.state == "finished"), key=lambda t: t.seconds)

    def allow(self, job: TrialJob) -> None:
        """Give a trial that starts now its time."""
        if isinstance(job, EnsembleJob):
            return
        job.seconds = job.planned_seconds = None
        if self.plan.budget is None:
            return
        stage, left = self.heads_stage, self.for_trials() - ENSEMBLE_SECONDS
        if isinstance(job, RefitJob):
            own = self.history.maker(job.original).seconds
            waiting = sum(trial.seconds for trial in self.without_last_fit()) / self.lanes
            job.seconds = self.for_trials() + LAST_FIT_OVERRUN
            job.planned_seconds = self.for_trials() * own / (own + waiting)
        elif job.stage == "fine-tuning":
            job.seconds = left - self.plan.predicting(job.recipe, "test")
            job.planned_seconds = self.for_fine_tuning()
        elif job.prunable:
            longest = stage * self.state.pool.workers / HEAD_TRIALS * (6 if self.one_head else 1)
            length = max(1, (self.pinned_epochs or 0) / USUAL_HEAD_EPOCHS)
            job.seconds = min(length * max(longest, SHORTEST_TRIAL), left)
        else:  # it must finish, since fine-tuning starts from a whole head
            job.seconds, job.planned_seconds = left, min(HEADS_SHARE[1] * self.budget / 3, left)

    def _tuned(self) -> list[Trial]:
        return [trial for trial in members(self.history) if trial.job.stage == "fine-tuning"]

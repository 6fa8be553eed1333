"""How much of the budget is left, and for what."""

import math
from dataclasses import dataclass

from harness.benchmark.clock import Clock
from harness.config.benchmark import DEFAULTS
from harness.config.recipe import Recipe
from harness.execution.jobs import Job
from harness.search.history import Trial, TrialHistory
from harness.search.plan import HEADS_SHARE, Plan
from harness.search.selection import members, winner
from harness.training.sizing import scaled

HEADS_PASSES = 4
"""Within their share, heads get the time of so many backbone passes over the training part."""
MIN_HEAD_STAGE_SECONDS = 40
"""But no less than this, within the most."""
HEAD_TRIALS = 40
"""So many fit in the stage's time, if each takes as long as it may."""
SHORTEST_TRIAL = 1.5
LAST_FIT_RATIO = 0.4
"""A last fit's time, beside that of the fine-tuning that it goes on from."""
PINNED_LAST_FIT_RATIO = 1.5
"""With pinned epochs it has as many as the fine-tuning, on more images and all at full size."""
ENSEMBLE_SECONDS = 8
CLOSING_SECONDS = 6
"""Stopping Ray, and scoring and logging the winner, apart from its passes over the test images."""


@dataclass(frozen=True)
class BudgetAllocator:
    """Without a budget, every span is infinite."""

    plan: Plan
    history: TrialHistory
    clock: Clock
    workers: int
    lanes: int
    """How many fine-tunings run at once."""
    one_head: bool
    """Whether tuning that head is the point of the search, so that its stage gets the most."""
    last_fits: bool
    pinned_epochs: float | None = None
    """The passes over the training part that every trial must make, if the user fixed them."""

    @property
    def budget(self) -> float:
        return self.plan.budget or math.inf

    @property
    def heads_stage(self) -> float:
        least, most = (share * self.budget for share in HEADS_SHARE)
        first_backbone = next(iter(self.plan.cost.values()), 0)
        wanted = HEADS_PASSES * self.plan.images["train"] * first_backbone
        return most if self.one_head else min(max(least, wanted, MIN_HEAD_STAGE_SECONDS), most)

    def passes(self, recipe: Recipe, part: str) -> float:
        """Seconds for a recipe's backbones to predict a part."""
        cost = sum(self.plan.cost.get(backbone.title, 0) for backbone in recipe.backbone)
        cost = scaled(cost, recipe.image_size, self.plan.image_size)
        return self.plan.images[part] * cost * (1 + recipe.flip_at_test)

    def for_trials(self) -> float:
        """Seconds left, once the test predictions of any possible member have theirs."""
        closing = sum(self.passes(t.job.recipe, "test") for t in self._tuned() if t.job.recipe)
        closing += self.plan.images["test"] * sum(self.plan.cost.values())
        return self.budget - self.clock.elapsed - closing - CLOSING_SECONDS

    def for_heads(self) -> float:
        spent = sum(t.seconds for t in self.history.counted("heads")) / self.workers
        return min(self.heads_stage - spent, self.for_trials() - ENSEMBLE_SECONDS)

    def for_fine_tuning(self) -> float:
        """For one that starts now. Its last fit, and those of the others, have their time."""
        ratio = (PINNED_LAST_FIT_RATIO if self.pinned_epochs else LAST_FIT_RATIO) * self.last_fits
        promised = ratio * sum(trial.seconds for trial in self._tuned()) / self.lanes
        return (self.for_trials() - ENSEMBLE_SECONDS - promised) / (1 + ratio)

    def without_last_fit(self) -> list[Trial]:
        """The winner's whole members that have had none yet, the quickest first."""
        chosen = winner(self.history) if self.last_fits else None
        begun = {trial.job.members[0] for trial in self.history.counted("last fit")}
        makers = [
            self.history.maker(f) for f in (chosen.members if chosen else []) if f not in begun
        ]
        return sorted((t for t in makers if t.last.state == "finished"), key=lambda t: t.seconds)

    def allow(self, job: Job) -> None:
        """Give a trial that starts now its time."""
        job.seconds = job.planned_seconds = None
        if self.plan.budget is None or job.recipe is None:
            return
        stage, left = self.heads_stage, self.for_trials() - ENSEMBLE_SECONDS
        if job.stage == "last fit":
            own = self.history.maker(job.members[0]).seconds
            waiting = sum(trial.seconds for trial in self.without_last_fit()) / self.lanes
            job.seconds = left + ENSEMBLE_SECONDS + CLOSING_SECONDS
            job.planned_seconds = self.for_trials() * own / (own + waiting)
        elif job.stage == "fine-tuning":
            job.seconds = left - self.passes(job.recipe, "test")
            job.planned_seconds = self.for_fine_tuning()
        elif job.prunable:
            longest = stage * self.workers / HEAD_TRIALS * (6 if self.one_head else 1)
            length = max(1, (self.pinned_epochs or 0) / DEFAULTS["search"]["heads"]["epochs"])
            job.seconds = min(length * max(longest, SHORTEST_TRIAL), left)
        else:  # it must finish, since fine-tuning starts from a whole head
            job.seconds, job.planned_seconds = left, min(HEADS_SHARE[1] * self.budget / 3, left)

    def _tuned(self) -> list[Trial]:
        return [trial for trial in members(self.history) if trial.job.stage == "fine-tuning"]

"""How much of the budget is left, and for what."""

import math
from dataclasses import dataclass

from harness.config.recipe import Recipe
from harness.running.clock import Clock
from harness.search.jobs import Job
from harness.search.journal import Journal
from harness.search.plan import Plan

HEADS_SHARE = 0.2
"""Of the budget."""
LONGEST_HEAD_TRIAL = 1 / 20
"""Of all the workers' time for heads."""
ENSEMBLE_SECONDS = 6
CLOSING_SECONDS = 8
"""Stopping Ray, and scoring and logging the winner, apart from its passes over the test images."""


@dataclass(frozen=True)
class Timetable:
    """Without a budget, every span is infinite."""

    plan: Plan
    journal: Journal
    clock: Clock
    workers: int

    @property
    def budget(self) -> float:
        return self.plan.budget or math.inf

    def passes(self, recipe: Recipe, part: str) -> float:
        """Seconds for a recipe's backbones to predict a part."""
        cost = sum(self.plan.cost.get(backbone.title, 0) for backbone in recipe.backbone)
        return self.plan.images[part] * cost * (1 + recipe.flip_at_test)

    def for_trials(self) -> float:
        """Seconds left, once the test predictions of any possible member have theirs."""
        tuned = [t.job.recipe for t in self.journal.members() if t.job.stage == "fine-tuning"]
        closing = sum(self.passes(recipe, "test") for recipe in tuned if recipe)
        closing += self.plan.images["test"] * sum(self.plan.cost.values())
        return self.budget - self.clock.elapsed - closing - CLOSING_SECONDS

    def for_training(self) -> float:
        return self.for_trials() - ENSEMBLE_SECONDS

    def for_heads(self) -> float:
        spent = sum(t.seconds for t in self.journal.counted("heads")) / self.workers
        return min(HEADS_SHARE * self.budget - spent, self.for_training())

    def allow(self, job: Job, patient: bool) -> None:
        """Give a trial that starts now its time. `patient` is for heads that are all as slow."""
        job.seconds = job.planned_seconds = None
        if self.plan.budget is None or job.recipe is None:
            return
        stage, left = HEADS_SHARE * self.budget, self.for_training()
        if job.stage == "fine-tuning":
            job.seconds = job.planned_seconds = left - self.passes(job.recipe, "test")
        elif job.prunable:
            job.seconds = min(
                LONGEST_HEAD_TRIAL * stage * self.workers * (3 if patient else 1), left
            )
        else:  # it must finish, since fine-tuning starts from a whole head
            job.seconds, job.planned_seconds = left, min(stage / 3, left)

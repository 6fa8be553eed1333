"""What trials will cost, from what the earlier ones measured on their workers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from harness.config.recipe import Recipe
from harness.search.history import TrialHistory

SIZE_POWER = 2.3
"""Cost grows with this power of the image size: 2 for the pixels, and the rest for attention."""
THREADS_POWER = 0.7
"""Speed grows with this power of the threads."""
CLOSING_SECONDS = 4
"""Stopping Ray, and scoring and logging the winner."""
LOADS_TO_SAVE = 2
"""Saving a network and its reference outputs takes as long as building its backbone so often."""


@dataclass(frozen=True)
class CostModel:
    """Estimates in seconds, for a worker with `threads`. All are 0 until a trial has measured."""

    history: TrialHistory
    images: Mapping[str, int]
    """In each part. The test part has none if it is to stay unscored."""
    threads: int

    @cached_property
    def _measured(self) -> list[tuple[str, int, float]]:
        """For each backbone and image size, the first measure of an image's seconds."""
        found: dict[tuple[str, int], float] = {}
        for trial in self.history.trials:
            for title, cost in trial.last.costs.items():
                own = cost * speed_up(trial.job.threads, self.threads)
                found.setdefault((title, trial.recipe.image_size), own)
        return [(*key, cost) for key, cost in found.items()]

    def image(self, recipe: Recipe) -> float:
        """For the recipe's backbones to see one image. One not yet measured counts as the first."""
        total, size, measured = 0.0, recipe.image_size, self._measured
        for backbone in recipe.backbone if measured else ():
            own = [one for one in measured if one[0] == backbone.title] or measured[:1]
            _, at, cost = min(own, key=lambda one: abs(math.log(one[1] / size)))
            total += cost * math.pow(size / at, SIZE_POWER)
        return total

    def features(self, recipe: Recipe) -> float:
        """For a frozen recipe's features of every image."""
        return self.image(recipe) * sum(self.images.values())

    def epoch(self, recipe: Recipe) -> float:
        """For an average epoch of fine-tuning. A backward pass costs two forward ones."""
        scale = recipe.first_scale if recipe.head.any_size else 1
        pixels = (1 + scale + scale**2) / 3 * (1 - recipe.drop_tokens)
        passes = (1 + 2 * recipe.unfreeze) * pixels * recipe.epoch_share
        return self.images["train"] * self.image(recipe) * passes

    def predicting(self, recipe: Recipe, part: str) -> float:
        """For a recipe to predict a part from its images."""
        return self.images[part] * self.image(recipe) * (1 + recipe.flip_at_test)

    def closing(self, members: Iterable[Recipe], workers: int) -> float:
        """From the last trial until the command ends, for a winner with these members."""
        recipes = list(members)
        shared = {features_of(one): one for one in recipes if one.frozen}  # computed once
        passes = [*shared.values(), *(one for one in recipes if not one.frozen)]
        each = [self.predicting(one, "test") for one in passes]
        longest = max(each, default=0) if len(each) > 1 else 0
        loading = max((trial.last.loading for trial in self.history.trials), default=0)
        saving = LOADS_TO_SAVE * loading * len(recipes)
        return CLOSING_SECONDS + saving + max(sum(each) / workers, longest)


def features_of(recipe: Recipe, *, first_only: bool = False) -> str:
    """Equal for recipes whose backbones, or just whose first ones, see the same images."""
    steps = *recipe.preprocess, *recipe.backbone[: 1 if first_only else None]
    return repr([recipe.image_size, *(step.spec() for step in steps)])


def speed_up(threads: int, usual: int) -> float:
    """How much faster a job is with `threads` than with the `usual` ones."""
    return math.pow(threads / usual, THREADS_POWER)

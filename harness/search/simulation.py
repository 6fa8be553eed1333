"""Playing a search through on a simulated clock, without training."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from harness.config.recipe import Recipe
from harness.errors import UserError
from harness.execution.jobs import (
    CrossValidationJob,
    EnsembleJob,
    TrainJob,
    TrialJob,
    Update,
    record_end,
)
from harness.search.costs import SIZE_POWER, features_of, speed_up
from harness.search.queue import TrialListener, TrialQueue
from harness.search.strategy import SearchState, Strategy
from harness.training.sizing import SMALLER_SIZES

SPARE_TRIALS = 100
"""A search never ends if it runs so many beyond its trials, or beyond one a second."""
Outcome = Callable[[int, TrialJob], Iterator[tuple[float, Update]]]
"""From a trial's number and job to its updates, each with the seconds since the one before."""


@dataclass(frozen=True)
class Machine:
    """What an imagined worker takes, in seconds for each image."""

    backbone: float = 0.02
    """For any backbone to see it at the search's usual size."""
    head: float = 0.001
    """For a head to learn from its stored features, once."""
    overhead: float = 0.3
    """For each job, whatever its images."""


class MadeUpOutcomes:
    """An `Outcome` with a machine's costs and made-up scores, which rise a little with the size."""

    def __init__(self, state: SearchState, machine: Machine = Machine()) -> None:
        self._state, self._machine = state, machine
        self._stored = {features_of(trial.recipe) for trial in state.history.found("heads")}

    def __call__(self, number: int, job: TrialJob) -> Iterator[tuple[float, Update]]:
        state, machine = self._state, self._machine
        if isinstance(job, TrainJob) and job.shrinkable:
            job = job.model_copy(update={"recipe": self._shrunk(job)})
            yield 0, Update(recipe=job.recipe)
        size = 1 if isinstance(job, EnsembleJob) else self._scale(job.recipe.image_size)
        score = 0.8 + number * 37 % 100 / 10_000 + 0.03 * math.log(min(size, 3))
        noise = np.random.default_rng(number).normal(score, 0.02, 64).tolist()
        last = Update(state="finished", score=score, out_of_fold=[score, *noise])
        if isinstance(job, EnsembleJob):
            yield machine.overhead, last
            return
        last.fit, image = f"fit {number}", self._image(job.recipe.image_size, job.threads)
        if isinstance(job, CrossValidationJob):
            epochs = 1 if job.recipe.solved else job.recipe.epochs
            yield machine.overhead + state.folds * epochs * self._epoch(job.recipe, image), last
        else:
            yield from self._train(job, image, last)

    def _scale(self, image_size: int) -> float:
        return image_size / self._state.candidates.usual_size

    def _image(self, image_size: int, threads: int) -> float:
        alone = self._machine.backbone * math.pow(self._scale(image_size), SIZE_POWER)
        return alone / speed_up(threads, self._state.pool.threads)

    def _shrunk(self, job: TrainJob) -> Recipe:
        usual, images = job.recipe.image_size, sum(self._state.images.values())
        for size in usual, *(size for size in SMALLER_SIZES if size < usual):
            if images * self._image(size, job.threads) <= (job.feature_seconds or math.inf):
                break
        return job.recipe.but(image_size=size)

    def _epoch(self, recipe: Recipe, image: float) -> float:
        passes = 0 if recipe.frozen else (1 + 2 * recipe.unfreeze) * (1 + recipe.first_scale**2) / 2
        each = self._machine.head + passes * image * len(recipe.backbone)
        return self._state.images["train"] * recipe.epoch_share * each

    def _train(self, job: TrainJob, image: float, last: Update) -> Iterator[tuple[float, Update]]:
        recipe, images, before = job.recipe, self._state.images, self._machine.overhead
        if recipe.frozen and job.feature_seconds is not None:
            last.costs = {backbone.title: image for backbone in recipe.backbone}
        new = {features_of(recipe.model_copy(update={"backbone": (b,)})) for b in recipe.backbone}
        if recipe.frozen and (new := new - self._stored):
            if (needs := len(new) * image * sum(images.values())) > (
                job.feature_seconds or math.inf
            ):
                yield before, Update(state="pruned", needs=needs)
                return
            self._stored |= new
            last.feature_seconds = len(new) * image * (images["train"] + images["validation"])
        epochs = 1 if recipe.solved else recipe.epochs
        whole, left = self._epoch(recipe, image), math.inf if job.seconds is None else job.seconds
        each = min(whole, left / epochs) if job.paced else whole
        last.computing, last.epochs = epochs * each, epochs * each / whole
        last.epoch_seconds = whole
        before += last.feature_seconds
        validating = (
            0 if recipe.frozen else images["validation"] * image * (1 + recipe.flip_at_test)
        )
        for epoch in range(1, epochs + 1):
            last.curves = [{"validation_score": last.score}] * epoch
            if epoch * each > left + 1e-6:
                last.state = "cut short"
                yield before + left - (epoch - 1) * each + validating, last
                return
            if not recipe.frozen or epoch in job.rungs:
                yield before + each, Update(curves=last.curves, score=last.score)
                before = 0
            else:
                before += each
        yield before + validating, last


def simulate(strategy: Strategy, state: SearchState, outcome: Outcome | None = None) -> float:
    """Run a search's trials into `state.history`. Returns the time at which the last would end."""
    now, jobs = state.elapsed, dict[int, Iterator[tuple[float, Update]]]()
    queue = TrialQueue(strategy, state, lambda: now, TrialListener())
    outcome = outcome or MadeUpOutcomes(state)
    most = SPARE_TRIALS + (state.most_trials or (state.budget or 0) * state.pool.workers)
    events: list[tuple[float, int, Update]] = []

    def await_next(number: int) -> None:
        seconds, update = next(jobs[number])
        heapq.heappush(events, (now + seconds, number, update))

    while True:
        while len(events) < state.pool.workers and (taken := queue.take()):
            if taken[0] >= most:
                raise UserError("The strategy never ends. Return None unless `state.may_train`.")
            jobs[taken[0]] = outcome(*taken)
            await_next(taken[0])
        if not events:
            return now
        now, number, update = heapq.heappop(events)
        if update.state == "running" and not queue.prunes(number, update):
            queue.record(number, update)
            await_next(number)
        else:
            record_end(queue, number, update)

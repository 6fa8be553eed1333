"""Simulating a search on a virtual clock, without training."""

import heapq
import math
from collections.abc import Callable, Iterator

import numpy as np
from optuna.storages import InMemoryStorage

from harness.config.benchmark import Benchmark, SearchSection
from harness.config.options import RecipeSelection
from harness.execution.jobs import EnsembleJob, TrainJob, TrialJob, Update, record_end
from harness.execution.pool import share_out
from harness.interfaces.task import Task
from harness.search.candidates import Candidates
from harness.search.gather import find_candidates
from harness.search.history import TrialHistory
from harness.search.plan import Plan
from harness.search.queue import TrialListener, TrialQueue
from harness.search.strategy import SearchState, Strategy
from harness.testing.samples import require

SPARE_TRIALS = 100
"""A search counts as endless after this many trials beyond its limit, or beyond one a second."""
Outcome = Callable[[int, TrialJob], Iterator[tuple[float, Update]]]
"""From a trial's number and job to its updates, each with the seconds since the one before."""


def example_candidates(**settings: object) -> Candidates:
    """The installed heads, samplers and ensemblers on two tiny backbones, with pinned settings."""
    section = SearchSection(backbones=["test_vit", "test_resnet"], recipe=settings)
    benchmark = Benchmark(name="example", dataset="demo", search=section)
    task = Task("multi-label", ("A", "B", "C"))
    return find_candidates(benchmark, RecipeSelection(), "smoke", task, resplit=False)


def example_state(
    candidates: Candidates, budget: float | None, trials: int | None, workers: int = 1
) -> SearchState:
    """A new search of 1,000 training images, which each backbone sees at 50 a second."""
    backbones, size = candidates.backbones, candidates.base.image_size
    plan = Plan(
        budget=budget,
        backbones=list(range(len(backbones))),
        image_size=size,
        images={"train": 1000, "validation": 200, "test": 500},
        cost={backbone.title: 0.02 for backbone in backbones},
    )
    pool, history = share_out([{"CPU": workers}], None, None), TrialHistory(InMemoryStorage(), 0)
    narrowed = candidates.narrowed(backbones, size)
    return SearchState(narrowed, plan, pool, trials, candidates.allows_last_fit, history)


def made_up_outcome(number: int, job: TrialJob) -> Iterator[tuple[float, Update]]:
    """The default `Outcome`, with arbitrary but repeatable scores.

    An epoch takes 1 s, or 60 s if it fine-tunes. If the job has a planned time, its epochs fill it.
    """
    score = number * 37 % 100 / 100
    last = Update(state="finished", score=score)
    last.resampled = np.random.default_rng(number).normal(score, 0.5, 64).tolist()
    if isinstance(job, EnsembleJob):
        yield 0.3, last
        return
    epochs, last.fit = job.recipe.epochs, f"fit {number}"
    each = job.planned_seconds / epochs if job.planned_seconds else 1 if job.recipe.frozen else 60
    left = math.inf if job.seconds is None else max(job.seconds, 0)
    for epoch in range(1, epochs + 1):
        last.curves = [{"validation_score": score if isinstance(job, TrainJob) else None}] * epoch
        if epoch * each > left + 1e-6:
            yield left - (epoch - 1) * each, last.model_copy(update={"state": "cut short"})
            return
        yield each, Update(curves=last.curves, score=score)
    yield 0, last


def simulate(strategy: Strategy, state: SearchState, outcome: Outcome = made_up_outcome) -> float:
    """Run a search into `state.history`, and return the seconds that it would take."""
    now, jobs = state.elapsed, dict[int, Iterator[tuple[float, Update]]]()
    queue = TrialQueue(strategy, state, lambda: now, TrialListener())
    most = SPARE_TRIALS + (state.most_trials or (state.plan.budget or 0) * state.pool.workers)
    events: list[tuple[float, int, Update]] = []

    def await_next(number: int) -> None:
        seconds, update = next(jobs[number])
        heapq.heappush(events, (now + seconds, number, update))

    while True:
        while len(events) < state.pool.workers and (taken := queue.take()):
            require(taken[0] < most, "It never ends. Return None unless `state.may_train`.")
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

"""Playing a search through without Ray or training."""

import numpy as np

from harness.benchmark.clock import Clock
from harness.config.benchmark import SearchSection, load_benchmark
from harness.config.options import Options
from harness.execution.jobs import Update
from harness.execution.pool import share_out
from harness.search.budget import BudgetAllocator
from harness.search.director import Director
from harness.search.gather import find_candidates
from harness.search.plan import Plan


def candidates(trainer, in_file=None, **options):
    """`in_file` is the benchmark's `[search] recipe`."""
    section = SearchSection(recipe=in_file or {})
    benchmark = load_benchmark("demo").model_copy(update={"search": section})
    return find_candidates(benchmark, Options(**options), "smoke", trainer.corpus.task, False)


def play(trainer, history, budget, trials=None, state="finished", **options):
    """Run a director on a pretend clock, against trials that take all the time they may."""
    clock, found = Clock(), candidates(trainer, **options)
    found = found.narrowed(found.backbones, found.base.image_size)
    costs, images = {b.title: 0.02 for b in found.backbones}, {"train": 1000, "test": 500}
    made = Plan(budget=budget, backbones=[0, 1], image_size=64, images=images, cost=costs)
    time = BudgetAllocator(
        made, history, clock, 1, 1, False, found.allows_last_fit, found.pinned_epochs
    )
    director = Director(history, found, time, share_out([{"CPU": 1}], None, 24), trials)
    while trial := director.next_trial([]):
        director.equip(trial.job)
        trial.seconds = trial.job.planned_seconds or trial.job.seconds or 0.3
        clock.add(trial.seconds)
        fit = f"fit {trial.number}" if trial.job.recipe else None
        score = trial.number * 37 % 100 / 100
        noise = np.random.default_rng(trial.number).normal(score, 0.5, 64).tolist()
        update = Update(state=state, score=score, fit=fit, resampled=noise)
        trial.last = director.outcome(trial.job, update)
        history.tell(trial)
    return clock.elapsed

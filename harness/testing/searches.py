"""Searches to simulate, for checking a strategy."""

from optuna.storages import InMemoryStorage

from harness.config.benchmark import Benchmark, SearchSection
from harness.config.options import RecipeSelection
from harness.execution.pool import share_out
from harness.interfaces.task import Task
from harness.search.candidates import Candidates
from harness.search.gather import find_candidates
from harness.search.history import TrialHistory
from harness.search.strategy import SearchState


def example_candidates(**settings: object) -> Candidates:
    """The installed heads, samplers and ensemblers on two tiny backbones, with pinned settings."""
    section = SearchSection(backbones=["test_vit", "test_resnet"], recipe=settings)
    benchmark = Benchmark(name="example", dataset="demo", search=section)
    task = Task("multi-label", ("A", "B", "C"))
    return find_candidates(benchmark, RecipeSelection(), "smoke", task, resplit=False)


def example_state(
    candidates: Candidates, budget: float | None, trials: int | None, workers: int = 1
) -> SearchState:
    """A new search of 1,000 training images in 6 folds, on workers of one core each."""
    images = {"train": 1000, "validation": 200, "test": 500}
    pool, history = share_out([{"CPU": workers}], None, None), TrialHistory(InMemoryStorage(), 0)
    folds, ready = (
        6 if candidates.may_use_validation else 1,
        candidates.narrowed(candidates.backbones),
    )
    return SearchState(ready, pool, images, folds, budget, trials, history)

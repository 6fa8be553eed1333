"""Playing a search through without Ray or training."""

from dataclasses import replace

from harness.config.benchmark import SearchSection, load_benchmark
from harness.config.options import Options
from harness.search.gather import find_candidates
from harness.search.history import TrialHistory
from harness.search.resuming import journal_storage
from harness.search.simulation import MadeUpOutcomes, simulate
from harness.testing import example_state
from harness_plugins.strategies import CostAware


def candidates(trainer, in_file=None, **options):
    """`in_file` is the benchmark's `[search] recipe`."""
    section = SearchSection(recipe=in_file or {})
    benchmark = load_benchmark("demo").model_copy(update={"search": section})
    return find_candidates(benchmark, Options(**options), "smoke", trainer.corpus.task, False)


def stored_history(path):
    return TrialHistory(journal_storage(path), 0)


def play(trainer, history, budget, trials=None, state=None, strategy=None, **options):
    """Returns the seconds taken. With a `state`, every trial ends in it."""
    start = replace(example_state(candidates(trainer, **options), budget, trials), history=history)
    made_up = MadeUpOutcomes(start)

    def outcome(number, job):
        ends = list(made_up(number, job))
        took, last = sum(seconds for seconds, _ in ends), ends[-1][1]
        yield took, last.model_copy(update={"state": state or last.state})

    return simulate(strategy or CostAware(), start, outcome)

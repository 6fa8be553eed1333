"""A benchmark's data and scorer, as every command needs them. None of this imports torch."""

from harness.config.benchmark import DEFAULTS, Benchmark
from harness.config.options import Options
from harness.data.prepare import Data, fetch, locate, prepare
from harness.evaluation.scoring import Scorer
from harness.interfaces.metric import Metric
from harness.interfaces.task import Task
from harness.registry import build, check_task
from harness.running.clock import Clock
from harness.workspace import Workspace


def load_data(
    benchmark: Benchmark, options: Options, workspace: Workspace, clock: Clock, *, lenient: bool
) -> Data:
    dataset, folder = locate(benchmark, options, workspace)
    with clock.paused():
        fetch(dataset, folder)
    return prepare(benchmark, dataset, folder, workspace, lenient=lenient)


def load_scorer(benchmark: Benchmark, task: Task) -> Scorer:
    usual = DEFAULTS["tasks"][task.kind]
    metrics = tuple(build(Metric, spec) for spec in benchmark.metrics or usual["metrics"])
    for metric in metrics:
        check_task(metric, task)
    return Scorer(task, metrics, benchmark.score or usual["score"])

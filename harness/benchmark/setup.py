"""A benchmark's data and scorer, as every command needs them. None of this imports torch."""

import tempfile
from pathlib import Path

from harness.benchmark.clock import Clock
from harness.config.benchmark import DEFAULTS, Benchmark
from harness.config.options import DataSelection
from harness.data.prepare import Data, fetch, locate, prepare
from harness.errors import UserError
from harness.evaluation.scoring import Scorer
from harness.interfaces.metric import Metric
from harness.interfaces.task import Task
from harness.registry import build, check_task
from harness.storage.workspace import Workspace


def open_workspace(benchmark: Benchmark, options: DataSelection) -> Workspace:
    """The work directory, created if need be, though never within the data folder."""
    planned = Workspace.find(options.workdir, options.cache_dir)
    dataset, folder = locate(benchmark, options, planned)
    new = {"--workdir": planned.root} if not planned.exists else {}
    if options.cache_dir and not planned.caches.exists():
        new["--cache-dir"] = planned.caches
    for option, place in new.items():
        if place.is_relative_to(folder):
            with tempfile.TemporaryDirectory() as scratch:  # a wrong --data is the likelier cause
                dataset.read(dataset.unpack(folder, Path(scratch)))
            raise UserError(
                f"{place} is within the data folder, which is never written to. "
                f"Pass a {option} outside {folder}."
            )
    return Workspace.open(options.workdir, options.cache_dir)


def load_data(
    benchmark: Benchmark,
    options: DataSelection,
    workspace: Workspace,
    clock: Clock,
    *,
    lenient: bool,
) -> Data:
    dataset, folder = locate(benchmark, options, workspace)
    with clock.paused():
        fetch(dataset, folder)
    if options.split:
        named = benchmark.split.model_copy(update={"name": options.split})
        benchmark = benchmark.model_copy(update={"split": named})
    return prepare(benchmark, dataset, folder, workspace, lenient=lenient)


def load_scorer(benchmark: Benchmark, task: Task) -> Scorer:
    usual = DEFAULTS["tasks"][task.kind]
    metrics = tuple(build(Metric, spec) for spec in benchmark.metrics or usual["metrics"])
    for metric in metrics:
        check_task(metric, task)
    return Scorer(task, metrics, benchmark.score or usual["score"])

"""Running a benchmark's fixed recipes: one after another, or spread over workers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext, choose_fidelity
from harness.benchmark.entries import RecipeRun
from harness.benchmark.inputs import require_inputs
from harness.benchmark.queue import RecipeQueue
from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.config.resolve import Entry, resolve_entries
from harness.errors import UserError
from harness.execution.executor import RayExecutor, stall_limit
from harness.execution.jobs import Queue
from harness.execution.perform import run_in_process
from harness.registry import check_task
from harness.results import Row
from harness.storage.keys import key_of
from harness.storage.locks import locked
from harness.terminal import duration, say
from harness.training import hardware
from harness.training.costs import recipe_cost

SECONDS_TO_LOG = 3


def run_table(benchmark: Benchmark, options: Options, clock: Clock) -> list[Row]:
    limit = stall_limit(options.stall_limit, None)
    with RayExecutor(options.ray_address, options.workers, limit) as executor:
        on_gpu = bool(executor.pool.gpu) if options.ray_address else hardware.on_cuda()
        fidelity = choose_fidelity(benchmark, options.fidelity, on_gpu)
        entries = resolve_entries(benchmark, options, fidelity)
        require_inputs(benchmark, options, [b for entry in entries for b in entry.backbones])
        sessions = BenchmarkContext.open(benchmark, options, clock).folds()
        for entry in entries:
            _check(sessions[0], entry)
        seeds = range(options.seed, options.seed + options.seeds)
        table = [
            RecipeRun.plan(s, e, fidelity, n) for e in entries for s in sessions for n in seeds
        ]
        if waiting := _to_run(table):
            news = f"To run: {len(waiting)} of {len(table)}, at {fidelity}, on"
            trainers = [session.trainer for session in sessions]
            if options.ray_address or (options.workers or hardware.gpus()) > 1:
                used = (c for work in waiting for r in work.entry.recipes for c in r.components())
                executor.prepare(trainers, used, options.cache_dir)
                say(f"{news} {executor.pool}.")
                _finish(table, executor.run, executor.pool.threads)
            else:
                say(f"{news} {hardware.describe()}.")
                say(f"Estimated time: {duration(_estimate(waiting))}.")
                _finish(table, partial(run_in_process, trainers=trainers), hardware.threads())
    return [work.row for work in table]


def _to_run(table: Sequence[RecipeRun]) -> list[RecipeRun]:
    """Of rows that are one model, the first is run, and the others then find its result."""
    models = {work.model: work for work in reversed(table) if not work.done}
    return [work for work in table if work is models.get(work.model)]


def _finish(table: Sequence[RecipeRun], run: Callable[[Queue], None], threads: int) -> None:
    while waiting := _to_run(table):
        with RecipeQueue(waiting, threads) as queue:
            run(queue)
        for work in (work for work in table if not work.done):
            with locked(work.lock, f"Waiting for another command that runs {work.row.label}."):
                work.look_up()


def _check(session: BenchmarkContext, entry: Entry) -> None:
    for recipe in entry.recipes:
        recipe.check(session.data.task)
    if entry.ensembler:
        check_task(entry.ensembler, session.data.task)
    draws = {key_of(r.sampler, r.preprocess, r.image_size) for r in entry.recipes}
    if session.trainer.corpus.resplit and len(draws) > 1:
        raise UserError(
            f"The published protocol splits draws, so the members of {entry.name} need the same "
            "sampler, preprocessing and image size."
        )


def _estimate(waiting: Sequence[RecipeRun]) -> float:
    counted: set[object] = set()
    seconds = SECONDS_TO_LOG * float(len(waiting))
    for work in waiting:
        for recipe in work.entry.recipes:
            with suppress(Exception):  # it will fail again when it runs, and be logged then
                seconds += recipe_cost(work.session.trainer, recipe, work.row.seed, counted)
    return seconds

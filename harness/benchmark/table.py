"""Running a benchmark's fixed recipes: one after another, or spread over workers."""

from collections.abc import Sequence
from contextlib import suppress

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext, choose_fidelity
from harness.benchmark.entries import RecipeRun
from harness.benchmark.inputs import require_inputs
from harness.benchmark.queue import RecipeQueue
from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.config.resolve import Entry, resolve_entries
from harness.errors import UserError
from harness.execution.executor import RayExecutor
from harness.registry import check_task
from harness.results import Row
from harness.storage.keys import key_of
from harness.storage.locks import locked
from harness.terminal import duration, say
from harness.training import hardware
from harness.training.costs import recipe_cost

SECONDS_TO_LOG = 3


def run_table(benchmark: Benchmark, options: Options, clock: Clock) -> list[Row]:
    with RayExecutor(options) as executor:
        on_gpu = bool(executor.pool.gpu) if options.ray_address else hardware.on_cuda()
        fidelity = choose_fidelity(benchmark, options, on_gpu)
        entries = resolve_entries(benchmark, options, fidelity)
        require_inputs(benchmark, options, [b for entry in entries for b in entry.backbones])
        sessions = BenchmarkContext.open(benchmark, options, clock).folds()
        for entry in entries:
            _check(sessions[0], entry)
        seeds = range(options.seed, options.seed + options.seeds)
        table = [
            RecipeRun.plan(s, e, fidelity, n) for e in entries for s in sessions for n in seeds
        ]
        # Of rows that are one model, the first is run, and the others then find its result.
        models = {work.model: work for work in reversed(table) if not work.done}
        if waiting := [work for work in table if work is models.get(work.model)]:
            news = f"To run: {len(waiting)} of {len(table)}, at {fidelity}, on"
            if options.ray_address or (options.workers or hardware.gpus()) > 1:
                used = (c for work in waiting for r in work.entry.recipes for c in r.components())
                executor.equip([session.trainer for session in sessions], used)
                say(f"{news} {executor.pool}.")
                with RecipeQueue(waiting, executor.pool.threads) as queue:
                    executor.run(queue)
            else:
                say(f"{news} {hardware.describe()}.")
                say(f"Estimated time: {duration(_estimate(waiting))}.")
    _run_here([work for work in table if not work.done])
    return [work.row for work in table]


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


def _run_here(waiting: Sequence[RecipeRun]) -> None:
    for number, work in enumerate(waiting, 1):
        say(f"[{number}/{len(waiting)}] {work.row.label}")
        with locked(work.lock, "  Waiting for another command that is running it."):
            if not work.look_up():
                work.finish(work.open())

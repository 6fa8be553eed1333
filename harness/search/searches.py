"""A command's searches: one for each fold, varied value and seed."""

import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from optuna.storages import InMemoryStorage

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext, search_fidelity
from harness.benchmark.inputs import require_inputs
from harness.config.benchmark import Benchmark
from harness.config.options import Options, RecipeSelection, parse_duration
from harness.config.recipe import FINE_TUNING_ONLY
from harness.errors import UserError
from harness.execution.cluster import local_pool
from harness.registry import build
from harness.results import Row
from harness.search.costs import speed_up
from harness.search.forecast import DryRun, forecast
from harness.search.gather import find_backbones, find_candidates, with_pins
from harness.search.history import TrialHistory
from harness.search.resuming import TimeSpent, journal_storage
from harness.search.run import Search
from harness.search.simulation import Machine
from harness.search.strategy import Strategy
from harness.storage.locks import locked
from harness.training import hardware
from harness.training.costs import inference_cost

VARY_TRIALS = 10
STARTING_SECONDS = 12
"""For Ray and its workers."""


def run_searches(benchmark: Benchmark, options: Options, clock: Clock) -> list[Row]:
    rows = []
    for search in _searches(benchmark, options, clock):
        path = search.session.trainer.workspace.studies / f"{search.identity}.log"
        with ExitStack() as stack:
            with clock.paused():
                news = "Waiting for another command that is running this search."
                stack.enter_context(locked(path.with_suffix(".lock"), news))
            history = TrialHistory(journal_storage(path), search.options.seed)
            rows.append(search.run(history, TimeSpent(path.with_suffix(".spent"))))
        clock.add(-clock.elapsed)
    return rows


def forecast_searches(benchmark: Benchmark, options: Options, clock: Clock) -> DryRun:
    """What `run_searches` would do. It audits the data and times a backbone, but trains nothing."""
    if options.ray_address:
        raise UserError("--dry-run times this machine. Run it on a worker, without --ray-address.")
    pool, found = local_pool(options.workers), []
    for search in _searches(benchmark, options, clock):
        state = search.state(TrialHistory(InMemoryStorage(), search.options.seed), pool)
        base = state.candidates.base
        seconds = inference_cost(base.backbone[0], base.image_size)
        seconds *= 1 / pool.gpu if pool.gpu else speed_up(hardware.threads(), pool.threads)
        state = replace(state, elapsed=clock.elapsed + STARTING_SECONDS)
        with clock.paused():
            found.append(forecast(search.row.label, search.strategy, state, Machine(seconds)))
        clock.add(-clock.elapsed)
    return DryRun(benchmark=benchmark.name, searches=found)


def _searches(benchmark: Benchmark, options: Options, clock: Clock) -> list[Search]:
    """One for each fold, varied value and seed. They share the budget equally."""
    budget, strategy = None, build(Strategy, options.strategy or benchmark.search.strategy)
    if options.vary:
        if options.budget:
            raise UserError("--vary gives every value the same --trials, so it takes no --budget.")
        options = options.model_copy(update={"trials": options.trials or VARY_TRIALS})
        _check_varied(*options.vary)
    elif options.budget or not options.trials:
        whole = parse_duration(options.budget or benchmark.search.budget)
        budget = whole / options.seeds / (options.folds or 1)
    variants = [{key: value} for key, values in options.vary.items() for value in values] or [{}]
    seeds = range(options.seed, options.seed + options.seeds)
    each = [options.model_copy(update={"settings": options.settings | one}) for one in variants]
    for one in each:
        _check_acting(benchmark, one, options.trials, strategy)
    fidelity = search_fidelity(benchmark, options.fidelity)
    needed = [b for one in each for b in find_backbones(benchmark, one, fidelity, None)]
    with clock.paused():
        require_inputs(benchmark, options, needed)
    searches = [
        _prepare(replace(session, options=one.model_copy(update={"seed": seed})), strategy, budget)
        for session in BenchmarkContext.open(benchmark, options, clock).folds()
        for one in each
        for seed in seeds
    ]
    return searches


def _check_varied(key: str) -> None:
    if key.partition(".")[0] == "dataset":
        raise UserError(f"--vary compares on one dataset, so it can't vary {key}.")


def _check_acting(
    benchmark: Benchmark, options: RecipeSelection, trials: int | None, strategy: Strategy
) -> None:
    """Refuse a setting for fine-tuning or for ensembles, in a search that can have none."""
    settings, fewest = with_pins(benchmark, options).settings, strategy.trials_to_fine_tune
    if not strategy.ensembles and any(k.partition(".")[0] == "ensembler" for k in options.settings):
        raise UserError(f"The {strategy.name} strategy makes no ensemble, so it has no ensembler.")
    never = settings.get("unfreeze") == 0
    keys = [key for key in options.settings if key in FINE_TUNING_ONLY]
    if settings.get("views") == 1:
        keys += [key for key in options.vary if key.partition(".")[0] == "augmentation"]
    for key in keys:
        if not never and (trials or math.inf) < fewest:
            raise UserError(f"{key} acts in fine-tuning, which needs --trials {fewest}.")
        if never and key != "unfreeze" and "unfreeze" not in options.vary:
            raise UserError(f"{key} acts in fine-tuning, which unfreeze=0 rules out.")


def _prepare(session: BenchmarkContext, strategy: Strategy, budget: float | None) -> Search:
    benchmark, options, trainer = session.benchmark, session.options, session.trainer
    fidelity, resplit = search_fidelity(benchmark, options.fidelity), bool(trainer.corpus.resplit)
    candidates = find_candidates(benchmark, options, fidelity, session.data.task, resplit)
    perfect = trainer.corpus.targets[trainer.corpus.validation]
    if math.isnan(trainer.scorer.score(perfect, np.nan_to_num(perfect))):
        raise UserError(
            f"{trainer.scorer.primary} is undefined on the {len(perfect)} validation images, so "
            "nothing can be chosen. Give the rare labels more images, or raise `split.validation`."
        )
    with session.clock.paused():
        candidates = candidates.with_weights()
    return Search(
        session, strategy, candidates, "smoke" if fidelity == "smoke" else "search", budget
    )

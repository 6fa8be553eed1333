"""A search from start to finish."""

import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext, search_fidelity
from harness.benchmark.inputs import require_inputs
from harness.benchmark.publish import describe, publish, recording
from harness.benchmark.stored import model_key, result_key, reword, stored_row
from harness.config.benchmark import DEFAULTS, Benchmark
from harness.config.options import Options, RecipeSelection, parse_duration
from harness.config.recipe import FINE_TUNING_ONLY
from harness.config.resolve import resolve_entries
from harness.errors import UserError
from harness.execution import perform
from harness.execution.executor import RayExecutor, stall_limit
from harness.execution.jobs import EnsembleJob
from harness.interfaces.component import summary
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.results import Row
from harness.search.candidates import Candidates
from harness.search.gather import find_backbones, find_candidates, with_pins
from harness.search.history import Trial, TrialHistory
from harness.search.logger import TrialLogger, title
from harness.search.plan import Plan, ShortBudgetError, make_plan, store_features
from harness.search.queue import TrialQueue
from harness.search.resuming import TimeSpent, journal_storage
from harness.search.space import labels
from harness.search.strategy import SearchState, Strategy
from harness.search.weights import WeightCleaner
from harness.storage.keys import key_of, source_key
from harness.storage.locks import locked
from harness.terminal import duration, say
from harness.tracking.store import Run
from harness.training.model import Model

VARY_TRIALS = 10
GRACE = 0.04
"""The share of the budget by which a trial may overrun before it is killed."""
FIRST_TRIAL_SECONDS = 60
"""However little of the budget is left, a search gets this long to find some model."""


def run_searches(benchmark: Benchmark, options: Options, clock: Clock) -> list[Row]:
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
    rows = []
    for search in searches:
        path = search.session.trainer.workspace.studies / f"{search.identity}.log"
        with ExitStack() as stack:
            with clock.paused():
                news = "Waiting for another command that is running this search."
                stack.enter_context(locked(path.with_suffix(".lock"), news))
            history = TrialHistory(journal_storage(path), search.options.seed)
            rows.append(search.run(history, TimeSpent(path.with_suffix(".spent"))))
        clock.add(-clock.elapsed)
    return rows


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


def _prepare(session: BenchmarkContext, strategy: Strategy, budget: float | None) -> "Search":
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


class Search:
    """One search: of one fold, seed and varied value."""

    def __init__(
        self,
        session: BenchmarkContext,
        strategy: Strategy,
        candidates: Candidates,
        fidelity: str,
        budget: float | None,
    ) -> None:
        self.session, self.candidates, self.budget = session, candidates, budget
        self.options = options = session.options
        self.strategy = strategy
        self.limits = [budget or math.inf, options.trials or math.inf]
        self.last_fits = session.benchmark.search.last_fit and not options.vary
        self.last_fits &= session.trainer.corpus.held_out
        if self.last_fits and not candidates.allows_last_fit:
            say("There will be no last fit: a pinned setting keeps the validation part apart.")
            self.last_fits = False
        # An equal number of trials must stay equal, so a varied search is never continued.
        named = session.benchmark.name, self.last_fits, options.vary and options.trials
        code = source_key(__name__), source_key(perform.__name__)
        self.space = key_of(named, strategy, candidates.identity(), code)
        self.identity = key_of(self.space, session.trainer.key(candidates.base, options.seed))
        varied = [f"{key}={options.settings[key]}" for key in options.vary]
        name = " ".join([*options.only, *varied] if varied else ["search", *options.only])
        if strategy.name != DEFAULTS["search"]["strategy"]:
            name += f" strategy={strategy.name}"
        changes = [change for change in options.changes if change not in varied]
        if options.substitutes:
            benchmark, at = session.benchmark, search_fidelity(session.benchmark, options.fidelity)
            [entry, *_] = resolve_entries(benchmark, with_pins(benchmark, options), at)
            changes = [*dict.fromkeys(entry.substituted), *changes]
        self.row = session.row(name, fidelity, options.seed, changes=changes)

    def run(self, history: TrialHistory, spent: TimeSpent) -> Row:
        session, candidates = self.session, self.candidates
        params = session.provenance | {
            "seed": self.options.seed,
            "strategy": self.strategy.spec(),
            "backbones": labels(candidates.backbones),
            "heads": labels(candidates.heads),
            "samplers": labels(candidates.samplers),
            "ensemblers": [option.component.name for option in candidates.ensemblers],
        }
        parent = session.tracker.open(self.identity, f"{self.row.label}: trials", "search", params)
        with recording(parent):
            done = history.note("done") or []
            if any(old[0] >= self.limits[0] and old[1] >= self.limits[1] for old in done):
                say("This search has finished. A larger --budget or --trials would continue it.")
            else:
                parent.log({"seconds.audit": session.reading_seconds})
                options = self.options
                limit = stall_limit(options.stall_limit, self.budget)
                try:
                    with (
                        spent.counting(session.clock),
                        RayExecutor(options.ray_address, options.workers, limit) as executor,
                    ):
                        self._explore(history, parent, executor)
                except ShortBudgetError as error:
                    spent.seconds, searches = 0, self.options.seeds * (self.options.folds or 1)
                    raise UserError(error.advice(searches)) from None
                if history.found("heads", "fine-tuning"):
                    history.set_note("done", [*done, self.limits])
                else:  # an attempt in which every trial failed costs nothing
                    spent.seconds = 0
            row = self._publish(history, parent, spent.seconds)
        if row.status == "failed":
            parent.close("FAILED", error=row.error)
        return row

    def _explore(self, history: TrialHistory, parent: Run, executor: RayExecutor) -> None:
        session, trainer, clock = self.session, self.session.trainer, self.session.clock
        executor.prepare([trainer], self.candidates.components(), self.options.cache_dir)
        plan = self._plan(history)
        candidates = plan.apply(self.candidates)
        self._announce(candidates, len(history.trials))
        storing = Clock()
        store_features(trainer, candidates, self.options.seed)
        parent.log({"seconds.features": storing.elapsed})

        say(f"Ray is up: {executor.pool}. Scores are validation {trainer.scorer.primary}.")
        trials, epochs = self.options.trials, candidates.pinned_epochs
        state = SearchState(candidates, plan, executor.pool, trials, self.last_fits, history)
        cleaner = WeightCleaner(self._wanted, history, trainer)
        logger = TrialLogger(session, history, parent, cleaner.after)
        queue = TrialQueue(self.strategy, state, lambda: clock.elapsed, logger)
        least = 1 if history.found("heads", "fine-tuning") else FIRST_TRIAL_SECONDS
        seconds = self.budget and max(least, self.budget * (1 + GRACE) - clock.elapsed)
        executor.run(queue, seconds)
        if epochs and seconds and candidates.fine_tunes and not history.counted("fine-tuning"):
            say(f"The limit left no room for a fine-tuning of {candidates.base.epochs} epochs.")

    def _plan(self, history: TrialHistory) -> Plan:
        """A search that has begun keeps its plan, unless a larger budget allows a better one."""
        session, seed, stored = self.session, self.options.seed, history.note("plan")
        plan = earlier = Plan.model_validate(stored) if stored else None
        if earlier is None or earlier.budget != self.budget:
            try:
                plan = make_plan(session.trainer, self.candidates, seed, self.budget, session.clock)
            except ShortBudgetError:
                if not history.counted("heads"):
                    raise
        assert plan
        plan.budget = self.budget
        history.set_note("plan", plan.model_dump())
        return plan

    def _announce(self, candidates: Candidates, earlier: int) -> None:
        limits = [duration(self.budget)] if self.budget else []
        limits += [f"{self.options.trials} trials"] if self.options.trials else []
        going_on = f", going on after {earlier} trials" if earlier else ""
        backbones = ", ".join(labels(candidates.backbones))
        say(f"Plan for {' or '.join(limits)}{going_on}:")
        say(f"  Features at {candidates.base.image_size} px: {backbones}")
        say(f"  Heads: {', '.join(labels(candidates.heads))}")
        if candidates.ensemblers and self.strategy.ensembles:
            say(f"  Ensemblers: {', '.join(o.component.name for o in candidates.ensemblers)}")
        say(f"  Strategy: {self.strategy.name}. {summary(type(self.strategy))}")

    def _winner(self, history: TrialHistory) -> Trial | None:
        """With --vary it is the last stage's best score, so that every value fares alike."""
        if not self.options.vary:
            return next(iter(self.strategy.shortlist(history)), None)
        tuned = self.candidates.fine_tunes and any(k in FINE_TUNING_ONLY for k in self.options.vary)
        return history.best(only_fine_tunings=tuned)

    def _wanted(self, history: TrialHistory) -> list[Trial]:
        return [t for t in (self._winner(history), *self.strategy.shortlist(history)) if t]

    def _publish(self, history: TrialHistory, parent: Run, seconds: float) -> Row:
        session, row = self.session, self.row
        # A search that was continued has the result of its latest limits, whatever is asked now.
        row.method = key_of(self.space, (history.note("done") or [self.limits])[-1])
        row.search_id = parent.id
        if (chosen := self._winner(history)) is None:
            trials = history.counted("heads", "fine-tuning")
            causes = Counter(trial.last.error for trial in trials if trial.last.error)
            error = f"No trial finished. {max(causes, key=causes.__getitem__, default='')}"
            return row.model_copy(update={"status": "failed", "error": error})
        members, job = history.refitted(chosen.members), chosen.job
        ensembler = build(Ensembler, job.ensembler) if isinstance(job, EnsembleJob) else None
        key = model_key(session, row.name, members, ensembler)
        # Seeds and folds are averaged by method, and one whose winner has stayed must still count.
        reword(session, key, row, "method", "search_id", "changes", "notes")
        if stored := stored_row(session, key):
            return stored
        say(f"Chosen: #{chosen.number} {title(chosen)}.")
        closing, trainer = Clock(), session.trainer
        fits = [trainer.with_weights(trainer.fits.get(id)) for id in members]
        model = Model.of(trainer, fits, ensembler)
        model.predict("validation" if self.options.validation_only else "test")
        parent.log({"seconds.predicting": closing.elapsed})
        row.title = title(chosen)
        row.seconds = seconds + closing.elapsed
        params = describe([fit.recipe for fit in model.members], model.ensembler)
        params |= session.provenance | {"seed": row.seed, "trial": chosen.number}
        run = session.tracker.open(result_key(session, key), row.label, "result", params)
        with recording(run):
            return publish(session, run, row, model, ["validation"])

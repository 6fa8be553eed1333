"""A search from start to finish."""

import math
from collections import Counter

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext, search_fidelity
from harness.benchmark.publish import describe, publish, recording
from harness.benchmark.stored import model_key, result_key, reword, stored_row
from harness.config.benchmark import DEFAULTS
from harness.config.recipe import FINE_TUNING_ONLY
from harness.config.resolve import resolve_entries
from harness.data.split import PARTS
from harness.errors import UserError
from harness.execution import perform
from harness.execution.executor import RayExecutor, stall_limit
from harness.execution.jobs import EnsembleJob, PredictJob
from harness.execution.pool import Pool
from harness.interfaces.component import summary
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.results import Row
from harness.search.candidates import Candidates
from harness.search.closing import ClosingQueue
from harness.search.costs import features_of
from harness.search.gather import with_pins
from harness.search.history import Trial, TrialHistory
from harness.search.logger import TrialLogger, title
from harness.search.queue import FIRST_FEATURES_SHARE, FIRST_TRIAL_SECONDS, TrialQueue
from harness.search.resuming import TimeSpent
from harness.search.space import labels
from harness.search.strategy import SearchState, Strategy
from harness.search.weights import WeightCleaner
from harness.storage.keys import key_of, source_key
from harness.terminal import duration, say
from harness.tracking.store import Run
from harness.training.model import Model

GRACE = 0.15
"""The share of the budget by which jobs may overrun before they are killed."""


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
        self.folds = 1
        if session.benchmark.search.last_fit and not options.vary:
            if candidates.may_use_validation:
                self.folds = len(session.trainer.corpus.folds)
            else:
                say("No model will train on the validation part, since a pinned setting needs it.")
        # An equal number of trials must stay equal, so a varied search is never continued.
        named = session.benchmark.name, self.folds, options.vary and options.trials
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
                with (
                    spent.counting(session.clock),
                    RayExecutor(options.ray_address, options.workers, limit) as executor,
                ):
                    self._explore(history, parent, executor)
                if history.found("heads", "fine-tuning"):
                    history.set_note("done", [*done, self.limits])
                else:  # an attempt that found no model costs nothing
                    spent.seconds = 0
                    self._refuse_short_budget(history)
            row = self._publish(history, parent, spent.seconds)
        if row.status == "failed":
            parent.close("FAILED", error=row.error)
        return row

    def state(self, history: TrialHistory, pool: Pool) -> SearchState:
        """What the strategy is told as the search starts or resumes."""
        options, trainer = self.options, self.session.trainer
        parts = trainer.source(self.candidates.base).schedule(options.seed)
        images = {part: len(parts.part(part)) for part in PARTS}
        images["test"] *= not options.validation_only
        limits = self.budget, options.trials
        return SearchState(self.candidates, pool, images, self.folds, *limits, history)

    def _explore(self, history: TrialHistory, parent: Run, executor: RayExecutor) -> None:
        session, trainer, clock = self.session, self.session.trainer, self.session.clock
        executor.prepare([trainer], self.candidates.components(), self.options.cache_dir)
        self._announce(self.candidates, len(history.trials))
        say(f"Ray is up: {executor.pool}. Scores are validation {trainer.scorer.primary}.")
        state = self.state(history, executor.pool)
        cleaner = WeightCleaner(self._wanted, history, trainer)
        logger = TrialLogger(session, history, parent, cleaner.after)
        trials = TrialQueue(self.strategy, state, lambda: clock.elapsed, logger)
        queue = ClosingQueue(trials, lambda: self._closing_jobs(state))
        left = self.budget and self.budget * (1 + GRACE) - clock.elapsed
        executor.run(queue, left and max(left, 2 * FIRST_TRIAL_SECONDS))
        parent.log({"thread_seconds.predicting": queue.thread_seconds})
        tuned = not self.candidates.fine_tunes or history.counted("fine-tuning")
        if self.candidates.pinned_epochs and self.budget and not tuned:
            say(
                f"The limit left no room for a fine-tuning of {self.candidates.base.epochs} epochs."
            )

    def _closing_jobs(self, state: SearchState) -> list[PredictJob]:
        """The winner's test predictions, the longest first."""
        history, pool = state.history, state.pool
        if not (chosen := self._winner(history)) or not state.images["test"]:
            return []
        makers = sorted(
            map(history.maker, chosen.members),
            key=lambda trial: -state.costs.predicting(trial.recipe, "test"),
        )
        passes = {features_of(t.recipe) if t.recipe.frozen else t.number for t in makers}
        threads = pool.threads_for(min(len(passes), pool.workers))
        return [PredictJob(seed=0, threads=threads, fit=t.members[0], part="test") for t in makers]

    def _refuse_short_budget(self, history: TrialHistory) -> None:
        if needs := [t.last.needs for t in history.counted("heads") if t.last.needs]:
            assert self.budget
            searches = self.options.seeds * (self.options.folds or 1)
            enough = 1.2 * (self.session.clock.elapsed + min(needs) / FIRST_FEATURES_SHARE + 10)
            raise UserError(
                f"A budget of {duration(self.budget * searches)} is too short for this data on "
                f"this machine. Give it at least --budget {enough * searches:.0f}s."
            )

    def _announce(self, candidates: Candidates, earlier: int) -> None:
        limits = [duration(self.budget)] if self.budget else []
        limits += [f"{self.options.trials} trials"] if self.options.trials else []
        going_on = f", going on after {earlier} trials" if earlier else ""
        backbones = ", ".join(labels(candidates.backbones))
        say(f"Plan for {' or '.join(limits)}{going_on}:")
        say(f"  Backbones: {backbones}")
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
        job = chosen.job
        groups = job.groups if isinstance(job, EnsembleJob) else [chosen.members]
        ensembler = build(Ensembler, job.ensembler) if isinstance(job, EnsembleJob) else None
        key = model_key(session, row.name, groups, ensembler)
        # Seeds and folds are averaged by method, and one whose winner has stayed must still count.
        reword(session, key, row, "method", "search_id", "changes", "notes")
        if stored := stored_row(session, key):
            return stored
        say(f"Chosen: #{chosen.number} {title(chosen)}.")
        closing, trainer = Clock(), session.trainer
        fits = [[trainer.with_weights(trainer.fits.get(id)) for id in group] for group in groups]
        model = Model(trainer, fits, ensembler)
        model.predict("validation" if self.options.validation_only else "test")
        parent.log({"seconds.predicting": closing.elapsed})
        row.title = title(chosen)
        row.seconds = seconds + closing.elapsed
        params = describe([fit.recipe for fit in model.members], model.ensembler)
        params |= session.provenance | {"seed": row.seed, "trial": chosen.number}
        run = session.tracker.open(result_key(session, key), row.label, "result", params)
        with recording(run):
            return publish(session, run, row, model, ["validation"])

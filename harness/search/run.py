"""A search from start to finish."""

import math
from collections import Counter

import numpy as np
from filelock import FileLock

from harness.config.benchmark import Benchmark
from harness.config.options import Options, parse_duration
from harness.errors import UserError
from harness.interfaces.component import Fidelity
from harness.results import Row
from harness.running.clock import Clock
from harness.running.publish import describe, publish, recording, result_key
from harness.running.session import Session, choose_fidelity
from harness.search.candidates import Candidates, find_candidates
from harness.search.cluster import connect
from harness.search.director import Director
from harness.search.jobs import load_model
from harness.search.journal import Journal
from harness.search.logbook import Logbook, title
from harness.search.plan import Plan, make_plan, store_features
from harness.search.space import labels
from harness.search.timetable import HEADS_SHARE, Timetable
from harness.stores.keys import key_of, source_key
from harness.terminal import duration, say
from harness.tracking.store import Run


def run_search(benchmark: Benchmark, options: Options, clock: Clock) -> Row:
    """The search for `options.seed`, with that seed's share of the budget."""
    budget = None
    if options.budget or not options.trials:
        budget = parse_duration(options.budget or benchmark.search.budget) / options.seeds
    fidelity: Fidelity = "smoke" if choose_fidelity(benchmark, options) == "smoke" else "quick"
    session = Session.open(benchmark, options, clock)
    trainer = session.trainer
    resplit = bool(trainer.corpus.resplit)
    candidates = find_candidates(benchmark, options, fidelity, session.data.task, resplit)
    perfect = trainer.corpus.targets[trainer.corpus.validation]
    if math.isnan(trainer.scorer.score(perfect, np.nan_to_num(perfect))):
        raise UserError(
            f"{trainer.scorer.primary} is undefined on the {len(perfect)} validation images, so "
            "nothing can be chosen. Give the rare labels more images, or raise `split.validation`."
        )
    with clock.paused():
        candidates = candidates.with_weights()
    search = Search(session, candidates, "smoke" if fidelity == "smoke" else "search", budget)
    trainer.workspace.studies.mkdir(exist_ok=True)
    with FileLock(trainer.workspace.studies / f"{search.identity}.lock"):
        journal = Journal(trainer.workspace.studies / f"{search.identity}.log", options.seed)
        return search.run(journal)


class Search:
    def __init__(
        self, session: Session, candidates: Candidates, fidelity: str, budget: float | None
    ) -> None:
        self.session, self.candidates, self.budget = session, candidates, budget
        self.options = options = session.options
        self.limits = [budget or math.inf, options.trials or math.inf]
        space = key_of(session.benchmark.name, candidates.identity(), source_key(__name__))
        self.identity = key_of(space, session.trainer.key(candidates.base, options.seed))
        name = " ".join(["search", *options.only])
        self.row = session.row(name, fidelity, options.seed, changes=options.changes)
        self.method = key_of(space, self.limits)

    def run(self, journal: Journal) -> Row:
        session, candidates = self.session, self.candidates
        params = session.provenance | {
            "seed": self.options.seed,
            "backbones": labels(candidates.backbones),
            "heads": labels(candidates.heads),
            "samplers": labels(candidates.samplers),
            "ensemblers": [option.component.name for option in candidates.ensemblers],
        }
        parent = session.tracker.open(self.identity, self.row.name, "search", params)
        with recording(parent):
            done = journal.note("done") or []
            if any(old[0] >= self.limits[0] and old[1] >= self.limits[1] for old in done):
                say("This search has finished. A larger --budget or --trials would continue it.")
            else:
                self._explore(journal, parent)
                if journal.ranked("heads"):
                    journal.set_note("done", [*done, self.limits])
            row = self._publish(journal, parent)
        if row.status == "failed":
            parent.close("FAILED", error=row.error)
        return row

    def _explore(self, journal: Journal, parent: Run) -> None:
        session, trainer, clock = self.session, self.session.trainer, self.session.clock
        if journal.counted("heads"):  # an attempt in which every trial failed costs nothing
            clock.add(journal.note("spent") or 0)
        plan = self._plan(journal)
        candidates = plan.apply(self.candidates)
        self._announce(candidates, len(journal.trials))
        store_features(trainer, candidates, self.options.seed)

        logbook = Logbook(session, journal, parent)
        with connect(self.options.ray_address, self.options.workers) as pool:
            from harness.search.tuning import run_trials  # imports Ray

            say(f"Ray is up: {pool}. Scores are validation {trainer.scorer.primary}.")
            time = Timetable(plan, journal, clock, pool.workers)
            director = Director(journal, candidates, time, pool, self.options.trials)
            try:
                run_trials(director, logbook, trainer)
            finally:
                logbook.close()
                journal.set_note("spent", clock.elapsed)

    def _plan(self, journal: Journal) -> Plan:
        """A search that has begun keeps its plan, unless a larger budget allows a better one."""
        session, seed = self.session, self.options.seed
        earlier = Plan.model_validate(journal.note("plan")) if journal.counted("heads") else None
        plan = earlier
        if earlier is None or earlier.budget != self.budget:
            try:
                plan = make_plan(session.trainer, self.candidates, seed, self.budget, session.clock)
            except UserError:
                if earlier is None:
                    raise
        assert plan
        plan.budget = self.budget
        journal.set_note("plan", plan.model_dump())
        return plan

    def _announce(self, candidates: Candidates, earlier: int) -> None:
        limits = [duration(self.budget)] if self.budget else []
        limits += [f"{self.options.trials} trials"] if self.options.trials else []
        going_on = f", going on after {earlier} trials" if earlier else ""
        share = f", for up to {duration(HEADS_SHARE * self.budget)}" if self.budget else ""
        backbones = ", ".join(labels(candidates.backbones))
        say(f"Plan for {' or '.join(limits)}{going_on}:")
        say(f"  1. Features at {candidates.base.image_size} px: {backbones}")
        say(f"  2. Heads on them{share}: {', '.join(labels(candidates.heads))}")
        say("  3. Fine-tuning of the best, as far as the limit allows")
        say(f"  4. Ensembles: {', '.join(o.component.name for o in candidates.ensemblers)}")

    def _publish(self, journal: Journal, parent: Run) -> Row:
        session, row = self.session, self.row
        if not (ranked := journal.ranked("heads", "fine-tuning", "ensemble")):
            causes = Counter(trial.last.error for trial in journal.counted("heads"))
            error = f"No trial finished. {max(causes, key=causes.__getitem__, default='')}"
            return row.model_copy(update={"status": "failed", "error": error})
        winner = ranked[0]
        key = result_key(session, row, self.identity, winner.members, winner.job.ensembler)
        if stored := session.tracker.rows(key):
            return stored[0]
        say(f"Chosen: #{winner.number} {title(winner)}.")
        model = load_model(session.trainer, winner.members, winner.job.ensembler)
        closing = Clock()
        model.predict("validation" if self.options.validation_only else "test")
        row.title, row.method = title(winner), self.method
        row.seconds = journal.note("spent") + closing.elapsed
        params = describe([fit.recipe for fit in model.members], model.ensembler)
        params |= session.provenance | {"seed": row.seed, "trial": winner.number}
        with recording(session.tracker.open(key, f"{row.name} winner", "result", params)) as run:
            run.tag({"harness.search": parent.id})
            return publish(session, run, row, model, ["validation"])

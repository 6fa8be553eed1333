"""A search from start to finish."""

import math
from collections import Counter
from dataclasses import replace

from filelock import FileLock

from harness.config.benchmark import DEFAULTS, Benchmark
from harness.config.options import Options, parse_duration
from harness.data.split import PARTS
from harness.errors import MissingWeightsError
from harness.interfaces.component import Fidelity
from harness.results import Row
from harness.running.clock import Clock
from harness.running.publish import describe, publish, recording, result_key
from harness.running.session import Session, choose_fidelity
from harness.search.cluster import connect
from harness.search.director import HEADS_SHARE, Director
from harness.search.jobs import load_model
from harness.search.journal import Journal
from harness.search.logbook import Logbook, title
from harness.search.plan import Plan, make_plan, store_features
from harness.search.space import Candidates, find_candidates, labels
from harness.stores.keys import key_of, source_key
from harness.terminal import duration, say
from harness.tracking.store import Run


def run_search(benchmark: Benchmark, options: Options, clock: Clock) -> Row:
    untimed = options.trials is not None and options.budget is None
    budget = None if untimed else parse_duration(options.budget or benchmark.search.budget)
    fidelity: Fidelity = "smoke" if choose_fidelity(benchmark, options) == "smoke" else "quick"
    session = Session.open(benchmark, options, clock)
    resplit = bool(session.trainer.corpus.resplit)
    candidates = find_candidates(benchmark, options, fidelity, session.data.task, resplit)
    with clock.paused():
        candidates = with_weights(candidates)
    search = Search(session, candidates, fidelity, budget)
    studies = session.trainer.workspace.studies
    studies.mkdir(exist_ok=True)
    with FileLock(studies / f"{search.identity}.lock"):
        return search.run(Journal(studies / f"{search.identity}.log", options.seed))


def with_weights(candidates: Candidates) -> Candidates:
    """Download the backbones, and go on without any that can't be had."""
    available = []
    for backbone in candidates.backbones:
        try:
            backbone.weights_key()
            available.append(backbone)
        except MissingWeightsError as error:
            last_chance = not available and backbone is candidates.backbones[-1]
            if candidates.one_recipe or last_chance:
                raise
            say(f"Searching without {backbone.title}. {error}")
    base = candidates.base.but(backbone=available[:1] * candidates.base.head.backbones)
    return replace(candidates, backbones=available, base=base)


class Search:
    def __init__(
        self, session: Session, candidates: Candidates, fidelity: Fidelity, budget: float | None
    ) -> None:
        self.session, self.candidates, self.budget = session, candidates, budget
        self.options = options = session.options
        self.name = " ".join(["search", *options.only])
        self.fidelity = "smoke" if fidelity == "smoke" else "search"
        self.fine_tuning = dict(DEFAULTS["search"]["fine_tuning"])
        if fidelity == "smoke":
            self.fine_tuning |= DEFAULTS["search"]["fine_tuning_at_smoke"]
        choices = candidates.backbones, candidates.heads, candidates.samplers, candidates.ensemblers
        self.identity = key_of(
            session.benchmark.name,
            session.trainer.key(candidates.base, options.seed),
            choices,
            [backbone.weights_key() for backbone in candidates.backbones],
            options.recipe_settings,
            self.fine_tuning,
            source_key(__name__),
        )

    def run(self, journal: Journal) -> Row:
        session = self.session
        limits = [self.budget or math.inf, self.options.trials or math.inf]
        params = {
            "seed": self.options.seed,
            "backbones": labels(self.candidates.backbones),
            "heads": labels(self.candidates.heads),
            "samplers": labels(self.candidates.samplers),
            "ensemblers": [ensembler.name for ensembler in self.candidates.ensemblers],
        }
        parent = session.tracker.open(
            self.identity, self.name, "search", params | session.provenance
        )
        with recording(parent):
            done = journal.note("done") or []
            if any(old[0] >= limits[0] and old[1] >= limits[1] for old in done):
                say("This search has finished. A larger --budget or --trials would continue it.")
            else:
                session.clock.add(journal.note("spent") or 0)
                self._explore(journal, parent)
                if journal.ranked("heads"):
                    journal.set_note("done", [*done, limits])
            row = self._publish(journal, parent)
        if row.status == "failed":
            parent.close("FAILED", error=row.error)
        return row

    def _explore(self, journal: Journal, parent: Run) -> None:
        session, trainer, clock = self.session, self.session.trainer, self.session.clock
        plan = Plan.model_validate(stored) if (stored := journal.note("plan")) else None
        if plan is None or plan.budget != self.budget:
            left = (self.budget or math.inf) - clock.elapsed
            plan = make_plan(trainer, self.candidates, self.budget, left)
            journal.set_note("plan", plan.model_dump())
        candidates = plan.apply(self.candidates)
        self._announce(candidates, len(journal.trials))
        store_features(trainer, candidates)
        journal.set_note("spent", clock.elapsed)

        pinned = {
            key: value
            for key, value in self.options.recipe_settings.items()
            if key not in ("backbone", "head", "sampler")
        }
        schedule = trainer.feed(candidates.base).schedule(self.options.seed)
        images = {part: len(schedule.part(part)) for part in PARTS}
        logbook = Logbook(session, journal, parent)
        with connect(self.options.ray_address, self.options.workers) as pool:
            from harness.search.tuning import run_trials  # imports Ray

            say(f"Ray is up: {pool}. Scores are validation {trainer.scorer.primary}.")
            director = Director(
                journal,
                candidates,
                self.fine_tuning,
                pinned,
                plan,
                pool,
                clock,
                self.options.trials,
                self.options.seed,
                images,
            )
            try:
                run_trials(director, logbook, trainer)
            finally:
                logbook.close()
                journal.set_note("spent", clock.elapsed)

    def _announce(self, candidates: Candidates, earlier: int) -> None:
        limits = [duration(self.budget)] if self.budget else []
        limits += [f"{self.options.trials} trials"] if self.options.trials else []
        going_on = f", going on after {earlier} trials" if earlier else ""
        size, views = candidates.base.image_size, candidates.base.views
        share = f", for up to {duration(HEADS_SHARE * self.budget)}" if self.budget else ""
        say(f"Plan for {' or '.join(limits)}{going_on}:")
        backbones = ", ".join(labels(candidates.backbones))
        say(f"  1. Features at {size} px, {views} view(s): {backbones}")
        say(f"  2. Heads on them{share}: {', '.join(labels(candidates.heads))}")
        say("  3. Fine-tuning of the best, as far as the limit allows")
        say(f"  4. Ensembles: {', '.join(e.name for e in candidates.ensemblers)}")

    def _publish(self, journal: Journal, parent: Run) -> Row:
        session, seed = self.session, self.options.seed
        row = session.row(self.name, self.fidelity, seed, changes=self.options.changes)
        if not (ranked := journal.ranked("heads", "fine-tuning", "ensemble")):
            causes = Counter(trial.last.error for trial in journal.trials).most_common(1)
            error = f"No trial finished. {causes[0][0] if causes else ''}"
            return row.model_copy(update={"status": "failed", "error": error})
        winner = ranked[0]
        key = result_key(session, row, self.identity, winner.members, winner.job.ensembler)
        for stored in session.tracker.rows(key):
            return stored
        say(f"Chosen: #{winner.number} {title(winner)}.")
        model = load_model(session.trainer, winner.members, winner.job.ensembler)
        row.title, row.seconds = title(winner), journal.note("spent")
        params = describe([fit.recipe for fit in model.members], model.ensembler)
        params |= session.provenance | {"seed": seed, "trial": winner.number}
        with recording(session.tracker.open(key, f"{self.name} winner", "result", params)) as run:
            run.tag({"harness.search": parent.id})
            return publish(session, run, row, model, ["validation"])

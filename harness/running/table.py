"""Running a benchmark's fixed recipes, one after another."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.config.resolve import Entry, resolve_entries
from harness.errors import MissingWeightsError, UserError, cause
from harness.registry import check_task
from harness.results import Row
from harness.running.clock import Clock
from harness.running.publish import curve_prefix, describe, publish, recording, result_key
from harness.running.session import Session, choose_fidelity
from harness.stores.fits import Curves
from harness.stores.keys import key_of
from harness.terminal import duration, say
from harness.tracking.store import Run
from harness.training import hardware
from harness.training.costs import recipe_cost
from harness.training.model import Model

SECONDS_TO_LOG = 3


@dataclass
class Job:
    session: Session
    entry: Entry
    row: Row
    key: str
    done: bool


def run_table(benchmark: Benchmark, options: Options, clock: Clock) -> list[Row]:
    fidelity = choose_fidelity(benchmark, options)
    entries = resolve_entries(benchmark, options, fidelity)
    sessions = Session.open(benchmark, options, clock).folds()
    for entry in entries:
        _check(sessions[0], entry)
    seeds = range(options.seed, options.seed + options.seeds)
    jobs = [
        _plan(s, entry, fidelity, seed) for entry in entries for s in sessions for seed in seeds
    ]
    if waiting := [job for job in jobs if not job.done]:
        say(f"To run: {len(waiting)} of {len(jobs)}, at {fidelity}, on {hardware.describe()}.")
        say(f"Estimated time: {duration(_estimate(waiting))}.")
    for number, job in enumerate(waiting, 1):
        say(f"[{number}/{len(waiting)}] {job.row.label}")
        try:
            _run(job)
        except Exception as error:
            _fail(job, error)
    return [job.row for job in jobs]


def _check(session: Session, entry: Entry) -> None:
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


def _plan(session: Session, entry: Entry, fidelity: str, seed: int) -> Job:
    changes = [*dict.fromkeys(entry.substituted), *session.options.changes]
    row = session.row(
        entry.name, fidelity, seed, title=entry.title, published=entry.published, changes=changes
    )
    job = Job(session, entry, row, "", done=False)
    try:
        fits = [session.trainer.key(recipe, seed) for recipe in entry.recipes]
    except MissingWeightsError as error:
        _fail(job, error)
        return job
    row.method = key_of([recipe.key() for recipe in entry.recipes], entry.ensembler)
    job.key = result_key(session, row, fits, entry.ensembler)
    if stored := session.tracker.rows(job.key):
        job.row, job.done = stored[0], True
    return job


def _estimate(jobs: Sequence[Job]) -> float:
    counted: set[object] = set()
    seconds = SECONDS_TO_LOG * float(len(jobs))
    for job in jobs:
        for recipe in job.entry.recipes:
            with suppress(Exception):  # it will fail again when it runs, and be logged then
                seconds += recipe_cost(job.session.trainer, recipe, job.row.seed, counted)
    return seconds


def _run(job: Job) -> None:
    session, entry, seed, clock = job.session, job.entry, job.row.seed, Clock()
    params = describe(entry.recipes, entry.ensembler) | session.provenance
    params |= {"seed": seed, "fidelity": job.row.fidelity, "changes": job.row.changes or None}
    with recording(session.tracker.open(job.key, job.row.label, "result", params)) as run:
        job.row.run_id = run.id
        fits = []
        for number, recipe in enumerate(entry.recipes):
            report = partial(_on_epoch, run, curve_prefix(number, entry.ensembler), Clock())
            fits.append(session.trainer.fit(recipe, seed, report))
        # Stored members cost what they cost when they were trained.
        job.row.seconds = max(clock.elapsed, sum(fit.seconds for fit in fits))
        model = Model.of(session.trainer, fits, entry.ensembler)
        parts = ["validation"] + ["train"] * session.benchmark.score_training_part
        job.row = publish(session, run, job.row, model, parts)
    score = job.row.validation[job.row.score]
    shown = "undefined" if score is None else f"{score:.4f}"
    say(f"  validation {job.row.score} {shown}, {duration(clock.elapsed)}")


def _on_epoch(run: Run, prefix: str, since_said: Clock, curves: Curves) -> None:
    run.log_curves(curves, prefix)
    if since_said.elapsed > 30:
        since_said.add(-since_said.elapsed)
        figures = (f"{name} {value:.4f}" for name, value in curves[-1].items() if value is not None)
        say(f"  epoch {len(curves)}: {', '.join(figures)}")


def _fail(job: Job, error: Exception) -> None:
    job.row.status, job.row.error, job.done = "failed", cause(error), True
    say(f"  {job.entry.name} failed. {job.row.error}")

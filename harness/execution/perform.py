"""Doing a job. This is the same in a Ray worker and in the command's own process."""

import math
import time
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal

from harness.errors import FatalError, UserError, one_line
from harness.execution.jobs import (
    EnsembleJob,
    Job,
    Queue,
    RefitJob,
    TableJob,
    TrainJob,
    Update,
    record_end,
)
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.storage.files import needing_room
from harness.training.backbones import forget_backbones
from harness.training.fits import Fit
from harness.training.model import Model
from harness.training.sizing import affordable
from harness.training.trainer import Trainer

RESAMPLES = 64
_Trained = Generator[Update, None, tuple[Fit, Update]]


def run_in_process(queue: Queue, trainers: Sequence[Trainer]) -> None:
    """Run the queue's jobs one after another. There is a trainer for each fold."""
    while taken := queue.take():
        number, job = taken
        with closing(perform(trainers[job.fold], job)) as updates:
            while (update := _next(updates)).state == "running":
                if queue.prunes(number, update):
                    break
                queue.record(number, update)
        if update.state == "failed":
            forget_backbones()
        record_end(queue, number, update)


def perform(trainer: Trainer, job: Job) -> Generator[Update, None, None]:
    """The job's updates. The last is the only one that isn't running."""
    with needing_room(trainer.workspace.root):
        match job:
            case EnsembleJob():
                fits = [trainer.fits.get(id) for id in job.members]
                model = Model.of(trainer, fits, build(Ensembler, job.ensembler))
                last = _scored(model, Update(state="finished"))
            case TableJob():
                fit, last = yield from _train(trainer, job, math.inf)
                for part in job.parts:
                    trainer.predict(fit, part)
            case RefitJob():
                _, last = yield from _train_in_time(trainer, job)
            case TrainJob():
                fit, last = yield from _train_in_time(trainer, job)
                last = _scored(Model.of(trainer, [fit], None), last)
    yield last


def failure(error: Exception) -> Update:
    """The last update of a job that raised."""
    state: Literal["stopped", "failed"] = "stopped" if isinstance(error, FatalError) else "failed"
    return Update(state=state, error=one_line(error))


def _next(updates: Iterator[Update]) -> Update:
    try:
        return next(updates)
    except Exception as error:
        return failure(error)


def _train_in_time(trainer: Trainer, job: TrainJob | RefitJob) -> _Trained:
    started, recipe = time.monotonic(), job.recipe
    if job.adjustable and job.planned_seconds is not None:
        if recipe.start_from:  # with a new seed, its head has yet to be trained
            trainer.fit(recipe.start_from, job.seed)
        left = job.planned_seconds - (time.monotonic() - started)
        recipe = affordable(trainer, recipe, left, job.adjustable)
    if job.adjustable:
        yield Update(recipe=recipe)
    deadline = started + (math.inf if job.seconds is None else job.seconds)
    return (yield from _train(trainer, job.model_copy(update={"recipe": recipe}), deadline))


def _train(trainer: Trainer, job: TrainJob | RefitJob | TableJob, deadline: float) -> _Trained:
    started, recipe = time.monotonic(), job.recipe
    reported: Container[int] = range(recipe.epochs + 1)
    if isinstance(job, TrainJob):  # it is only scored, so a record without weights will do
        fit = trainer.fits.find(trainer.key(recipe, job.seed))
    else:
        fit = trainer.stored(recipe, job.seed)
    if recipe.frozen and not isinstance(job, TableJob):  # such epochs are too short to report all
        reported = job.rungs if isinstance(job, TrainJob) else ()
    training = None if fit else trainer.start(recipe, job.seed)
    curves = fit.curves if fit else training.progress.curves if training else []
    whole = True

    def update(**news: Any) -> Update:
        computing = training.progress.seconds - training.progress.waited if training else 0
        return Update(recipe=recipe, computing=computing, **news)

    # Stored epochs are reported like new ones, so that pruning doesn't depend on what is cached.
    for epoch in range(1, recipe.epochs + 1):
        if epoch > len(curves):
            if training is None or training.finished:
                break
            if not (whole := training.run_epoch(deadline)):
                break
        if epoch in reported:
            yield update(curves=curves[:epoch], score=curves[epoch - 1].get("validation_score"))
    if training:
        fit = trainer.finish(training, whole)
    assert fit
    state, seconds = "finished" if whole else "cut short", time.monotonic() - started
    return fit, update(curves=fit.curves, state=state, fit=fit.id, training_seconds=seconds)


def _scored(model: Model, update: Update) -> Update:
    scorer, part = model.trainer.scorer, "validation"
    score, *resampled = scorer.resampled(
        model.targets(part), model.predict(part), model.groups(part), RESAMPLES
    ).tolist()
    if not math.isfinite(score):
        raise UserError(f"{scorer.primary} is undefined on the validation part.")
    update.score = score
    update.resampled = [round(value if math.isfinite(value) else score, 5) for value in resampled]
    return update

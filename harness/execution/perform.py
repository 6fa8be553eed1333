"""Doing a job. This is the same in a Ray worker and in the command's own process."""

import math
import time
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal

import numpy as np

from harness.errors import FatalError, UserError, one_line
from harness.execution.jobs import (
    CrossValidationJob,
    EnsembleJob,
    Job,
    PredictJob,
    Queue,
    TableJob,
    TrainJob,
    Update,
    record_end,
)
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.storage.files import needing_room
from harness.terminal import duration
from harness.training.backbones import forget_backbones, frozen_backbone
from harness.training.costs import inference_cost, read_in_training
from harness.training.fits import Fit
from harness.training.model import Model
from harness.training.sizing import UnaffordableError, affordable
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
            case TrainJob():
                last = yield from _try(trainer, job)
            case CrossValidationJob():
                last = _cross_validate(trainer, job)
            case EnsembleJob():
                groups = [[trainer.fits.get(id) for id in group] for group in job.groups]
                model = Model(trainer, groups, build(Ensembler, job.ensembler))
                last = _scored(model, Update(state="finished"))
            case TableJob():
                fit, last = yield from _train(trainer, job, math.inf)
                for part in job.parts:
                    trainer.predict(fit, part)
            case PredictJob():
                started = time.monotonic()
                trainer.predict(trainer.with_weights(trainer.fits.get(job.fit)), job.part)
                last = Update(state="finished", computing=time.monotonic() - started)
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


def _try(trainer: Trainer, job: TrainJob) -> Generator[Update, None, Update]:
    recipe, started, news = job.recipe, time.monotonic(), dict[str, Any]()
    end = started + max(job.feature_seconds or math.inf, job.seconds or math.inf)
    if job.feature_seconds is not None and recipe.frozen:
        for backbone in recipe.backbone:
            frozen_backbone(backbone, backbone.weights_key(), recipe.image_size)
        news["loading"] = time.monotonic() - started
        try:
            recipe = affordable(trainer, recipe, job.seed, job.feature_seconds, job.shrinkable)
        except UnaffordableError as error:
            why = f"No time for its features, which take {duration(error.seconds)}."
            return Update(state="pruned", needs=error.seconds, error=why)
        news["costs"] = {b.title: inference_cost(b, recipe.image_size) for b in recipe.backbone}
        if job.shrinkable:
            yield Update(recipe=recipe)
    if recipe.frozen and not trainer.fits.find(trainer.key(recipe, job.seed)):
        source, measured = trainer.source(recipe), time.monotonic()
        for views in read_in_training(source, job.seed):
            source.prepare(views)
        news["feature_seconds"] = (started := time.monotonic()) - measured
    deadline = min(end, started + (math.inf if job.seconds is None else job.seconds))
    fit, last = yield from _train(trainer, job.model_copy(update={"recipe": recipe}), deadline)
    scoring = time.monotonic()
    last = _scored(Model.of(trainer, [fit], None), last.model_copy(update=news))
    last.computing += time.monotonic() - scoring
    return last


def _cross_validate(trainer: Trainer, job: CrossValidationJob) -> Update:
    started = time.monotonic()
    fit = trainer.fit(job.recipe.but(with_validation=True), job.seed)
    last = _scored(Model.of(trainer, [fit], None), Update(state="finished", fit=fit.id))
    for recipe in trainer.by_fold(job.recipe)[1:]:  # only their predictions are wanted
        trainer.fits.discard_weights(trainer.key(recipe, job.seed))
    last.computing = time.monotonic() - started
    return last


def _train(trainer: Trainer, job: TrainJob | TableJob, deadline: float) -> _Trained:
    started, recipe = time.monotonic(), job.recipe
    reported: Container[int] = range(recipe.epochs + 1)
    if isinstance(job, TrainJob):  # it is only scored, so a record without weights will do
        fit, paced = trainer.fits.find(trainer.key(recipe, job.seed)), job.paced
        if recipe.frozen:  # such epochs are too short to report them all
            reported = job.rungs
    else:
        fit, paced = trainer.stored(recipe, job.seed), False
    training = None if fit else trainer.start(recipe, job.seed)
    curves = fit.curves if fit else training.progress.curves if training else []
    whole = True

    def update(**news: Any) -> Update:
        computing = training.progress.seconds - training.progress.waited if training else 0
        epochs = training.progress.epochs if training else len(curves)
        return Update(recipe=recipe, computing=computing, epochs=epochs, **news)

    # Stored epochs are reported like new ones, so that pruning doesn't depend on what is cached.
    for epoch in range(1, recipe.epochs + 1):
        if epoch > len(curves):
            if training is None or training.finished:
                break
            if not (whole := training.run_epoch(deadline, paced)):
                break
        if epoch in reported:
            yield update(curves=curves[:epoch], score=curves[epoch - 1].get("validation_score"))
    if training:
        fit = trainer.finish(training, whole)
    assert fit
    state, seconds = "finished" if whole else "cut short", time.monotonic() - started
    last = update(curves=fit.curves, state=state, fit=fit.id, training_seconds=seconds)
    last.epoch_seconds = fit.seconds / last.epochs
    return fit, last


def _scored(model: Model, update: Update) -> Update:
    corpus, scorer = model.trainer.corpus, model.trainer.scorer
    rows, targets, predictions = model.out_of_fold
    found = scorer.resampled(targets, predictions, corpus.groups[rows], RESAMPLES).tolist()
    whole = [found[0], *(round(v if math.isfinite(v) else found[0], 5) for v in found[1:])]
    score, own = whole[0], np.isin(rows, corpus.validation)
    if corpus.held_out and 0 < own.mean() < 1:
        score = scorer.score(targets[own], predictions[own])
    if not math.isfinite(score + whole[0]):
        raise UserError(f"{scorer.primary} is undefined on the held-out images.")
    update.score, update.out_of_fold, update.images = score, whole, len(rows)
    return update

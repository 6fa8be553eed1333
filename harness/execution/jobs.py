"""What passes between a command and its workers, and what a worker does with it."""

import math
import time
from collections.abc import Generator, Iterator
from typing import Any, Literal

from pydantic import BaseModel

from harness.config.recipe import Recipe
from harness.errors import UserError
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.training import hardware
from harness.training.fits import Curves
from harness.training.model import Model
from harness.training.sizing import affordable
from harness.training.trainer import Trainer

Stage = Literal["heads", "fine-tuning", "ensemble", "last fit", "recipe"]
"""A search's stages, and a table's one."""
RUNGS = (1, 2)
LAST_RUNG = 4
"""ASHA compares head trials after one and after two quarters of their epochs."""
RESAMPLES = 64


class Job(BaseModel):
    stage: Stage
    seed: int
    recipe: Recipe | None = None
    members: list[str] = []
    """For an ensemble: the ids of stored fits. For a last fit: the one that it goes on from."""
    ensembler: dict[str, Any] | None = None
    fold: int = 0
    parts: list[str] = []
    """For a table's recipe: those to predict."""
    threads: int = 1
    seconds: float | None = None
    """The trial is cut short after this long."""
    planned_seconds: float | None = None
    adjustable: list[str] = []
    """Which of epochs, epoch_share, unfreeze and image_size may change to fit `planned_seconds`."""
    prunable: bool = False


class Update(BaseModel):
    """A trial's state so far."""

    recipe: Recipe | None = None
    curves: Curves = []
    score: float | None = None
    resampled: list[float] = []
    """The score on resamples of the validation part, which are the same for every trial."""
    computing: float = 0.0
    """Seconds of training and predicting, less those spent waiting for data."""
    rung: int | None = None
    state: Literal["running", "finished", "cut short", "pruned", "failed", "stopped"] = "running"
    """A job is stopped by a fault that isn't its own, and that stops the command too."""
    fit: str | None = None
    error: str = ""
    worker: str = ""


def rung_epochs(epochs: int) -> dict[int, int]:
    """The rung at each epoch that has one."""
    at = {math.ceil(epochs * rung / LAST_RUNG): rung for rung in reversed(RUNGS)}
    return {epoch: rung for epoch, rung in sorted(at.items()) if epoch < epochs}


def perform(trainer: Trainer, job: Job) -> Generator[Update, None, None]:
    """The last update is the only one that isn't running."""
    hardware.use_threads(job.threads)
    yield from _train(trainer, job, job.recipe) if job.recipe else [_ensemble(trainer, job)]


def _train(trainer: Trainer, job: Job, recipe: Recipe) -> Iterator[Update]:
    started = time.monotonic()
    deadline = started + (math.inf if job.seconds is None else job.seconds)
    if job.adjustable and job.planned_seconds is not None:
        if recipe.start_from:  # with a new seed, its head has yet to be trained
            trainer.fit(recipe.start_from, job.seed)
        left = job.planned_seconds - (time.monotonic() - started)
        recipe = affordable(trainer, recipe, left, job.adjustable)
    if job.adjustable:
        yield Update(recipe=recipe)
    rungs = rung_epochs(recipe.epochs) if job.stage == "heads" else {}
    fit = trainer.fits.find(trainer.key(recipe, job.seed))
    if job.stage in ("last fit", "recipe"):  # a record will do for trials that are only scored
        fit = trainer.stored(recipe, job.seed)
    training = None if fit else trainer.start(recipe, job.seed)
    curves = fit.curves if fit else training.progress.curves if training else []
    whole = True

    def update(**news: Any) -> Update:
        computing = training.progress.seconds - training.progress.waited if training else 0
        return Update(recipe=recipe, computing=computing, **news)

    # Stored epochs are reported like new ones, so ASHA decides the same whatever is cached.
    for epoch in range(1, recipe.epochs + 1):
        if epoch > len(curves):
            if training is None or training.finished:
                break
            if not (whole := training.run_epoch(deadline)):
                break
        if epoch in rungs or not recipe.frozen:
            score = curves[epoch - 1].get("validation_score")
            rung = rungs.get(epoch) if job.prunable else None
            yield update(curves=curves[:epoch], score=score, rung=rung)
    if training:
        fit = trainer.finish(training, whole)
    assert fit
    last = update(curves=fit.curves, state="finished" if whole else "cut short", fit=fit.id)
    for part in job.parts:
        trainer.predict(fit, part)
    scored = job.stage in ("heads", "fine-tuning")
    yield _scored(Model.of(trainer, [fit], None), last) if scored else last


def _ensemble(trainer: Trainer, job: Job) -> Update:
    fits = [trainer.fits.get(id) for id in job.members]
    model = Model.of(trainer, fits, build(Ensembler, job.ensembler))
    return _scored(model, Update(state="finished"))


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

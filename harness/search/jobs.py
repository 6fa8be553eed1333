"""What passes between the search and its workers, and what a worker does with it."""

import math
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from harness.config.recipe import Recipe
from harness.errors import UserError, cause
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.stores.fits import Curves, Fit
from harness.training import hardware
from harness.training.costs import epoch_cost
from harness.training.model import Model
from harness.training.trainer import Trainer

Stage = Literal["heads", "fine-tuning", "ensemble"]
RUNGS = (1, 2)
LAST_RUNG = 4
"""ASHA compares head trials after one and after two quarters of their epochs."""
CLOSING_EPOCHS = 0.25
"""About what a fine-tuning spends outside its epochs."""


class Job(BaseModel):
    stage: Stage
    seed: int
    recipe: Recipe | None = None
    members: list[str] = []
    """For an ensemble: the ids of stored fits."""
    ensembler: dict[str, Any] | None = None
    threads: int = 1
    seconds: float | None = None
    """The trial is cut short after this long."""
    planned_seconds: float | None = None
    adjustable: list[str] = []
    """The settings that may be lowered to fit `planned_seconds`: epochs, and unfreeze."""
    prunable: bool = False


class Update(BaseModel):
    """A trial's state so far."""

    recipe: Recipe | None = None
    curves: Curves = []
    score: float | None = None
    rung: int | None = None
    state: Literal["running", "finished", "cut short", "pruned", "failed"] = "running"
    fit: str | None = None
    error: str = ""


def rung_epochs(epochs: int) -> dict[int, int]:
    """The rung at each epoch that has one."""
    at = {math.ceil(epochs * rung / LAST_RUNG): rung for rung in reversed(RUNGS)}
    return {epoch: rung for epoch, rung in sorted(at.items()) if epoch < epochs}


def perform(trainer: Trainer, job_json: str) -> Iterator[Update]:
    """The last update is the only one that isn't running. A fault is an update too."""
    try:
        job = Job.model_validate_json(job_json)  # fails where a node lacks a plugin
        hardware.use_threads(job.threads)
        if not trainer.workspace.cache("images").is_dir():
            raise UserError(f"Every node must share the work directory {trainer.workspace.root}.")
        yield from _train(trainer, job, job.recipe) if job.recipe else [_ensemble(trainer, job)]
    except Exception as error:
        yield Update(state="failed", error=cause(error))


def _train(trainer: Trainer, job: Job, recipe: Recipe) -> Iterator[Update]:
    deadline = time.monotonic() + (math.inf if job.seconds is None else job.seconds)
    if "epochs" in job.adjustable and job.planned_seconds is not None:
        recipe = _affordable(trainer, recipe, job.planned_seconds, "unfreeze" in job.adjustable)
    if job.adjustable:
        yield Update(recipe=recipe)
    rungs = rung_epochs(recipe.epochs) if job.stage == "heads" else {}
    fit = trainer.fits.find(trainer.key(recipe, job.seed))
    training = None if fit else trainer.start(recipe, job.seed)
    curves = fit.curves if fit else training.progress.curves if training else []
    whole = True
    # Stored epochs are reported like new ones, so ASHA decides the same whatever is cached.
    for epoch in range(1, recipe.epochs + 1):
        if epoch > len(curves):
            if training is None or training.finished:
                break
            if not (whole := training.run_epoch(deadline)):
                break
        if epoch in rungs or not recipe.frozen:
            score = curves[epoch - 1]["validation_score"]
            rung = rungs.get(epoch) if job.prunable else None
            yield Update(recipe=recipe, curves=curves[:epoch], score=score, rung=rung)
    if training:
        fit = trainer.finish(training, whole)
    assert fit
    yield Update(
        recipe=recipe,
        curves=fit.curves,
        score=_score(Model.of(trainer, [fit], None)),
        state="finished" if whole else "cut short",
        fit=fit.id,
    )


def _affordable(trainer: Trainer, recipe: Recipe, seconds: float, may_freeze: bool) -> Recipe:
    """The recipe with as many of its epochs as fit. If few do, fewer blocks may train."""
    deadline = time.monotonic() + seconds
    for share in (1, 0.5) if may_freeze else (1,):
        recipe = recipe.but(unfreeze=recipe.unfreeze * share)
        cost = epoch_cost(trainer, recipe)
        epochs = math.floor((deadline - time.monotonic()) / cost - CLOSING_EPOCHS)
        if epochs >= min(3, recipe.epochs):
            break
    return recipe.but(epochs=max(1, min(epochs, recipe.epochs)))


def load_model(trainer: Trainer, members: list[str], ensembler: dict[str, Any] | None) -> Model:
    fits: list[Fit] = []
    for id in members:
        if (fit := trainer.fits.find(id)) is None:
            raise UserError(
                f"A model that this search trained is gone from {trainer.workspace.cache('fits')}."
            )
        fits.append(fit)
    return Model.of(trainer, fits, build(Ensembler, ensembler) if ensembler else None)


def _ensemble(trainer: Trainer, job: Job) -> Update:
    return Update(score=_score(load_model(trainer, job.members, job.ensembler)), state="finished")


def _score(model: Model) -> float:
    scorer = model.trainer.scorer
    score = scorer.score(model.targets("validation"), model.predict("validation"))
    if not math.isfinite(score):
        raise UserError(f"{scorer.primary} is undefined on the validation part.")
    return score

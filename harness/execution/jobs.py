"""What passes between a command and whatever runs its jobs."""

import math
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field, TypeAdapter

from harness.config.recipe import Recipe
from harness.errors import FatalError
from harness.training.fits import Curves

Stage = Literal["heads", "fine-tuning", "ensemble", "last fit"]
"""A trial's kind, as its `harness.stage` tag has it."""


class BaseJob(BaseModel):
    """What every job has."""

    seed: int
    fold: int = 0
    threads: int = 1


class TimedJob(BaseJob):
    """A job that trains a recipe, within a time if the search has a budget."""

    recipe: Recipe
    seconds: float | None = None
    """The training is cut short after this long."""
    planned_seconds: float | None = None
    adjustable: list[str] = []
    """Which of epochs, epoch_share, unfreeze and image_size may change to fit `planned_seconds`."""


class TrainJob(TimedJob):
    """Train a recipe, and score it on the validation part."""

    kind: Literal["train"] = "train"
    prunable: bool = False
    """Whether it stops early if it trails the earlier trials at one of its `rungs`."""

    @property
    def stage(self) -> Stage:
        return "heads" if self.recipe.frozen else "fine-tuning"

    @property
    def rungs(self) -> dict[int, int]:
        """The epochs that end its first and its second quarter, each with that quarter's number."""
        epochs = self.recipe.epochs
        ends = {math.ceil(epochs * quarter / 4): quarter for quarter in (2, 1)}
        return {epoch: quarter for epoch, quarter in ends.items() if epoch < epochs}


class RefitJob(TimedJob):
    """Train a model on, with the validation part too. It gets no score."""

    kind: Literal["refit"] = "refit"
    original: str
    """The id of the trained model that it goes on from, and replaces in the winner."""

    @property
    def stage(self) -> Stage:
        return "last fit"


class EnsembleJob(BaseJob):
    """Join trained models, and score them on the validation part."""

    kind: Literal["ensemble"] = "ensemble"
    members: list[str]
    """The ids of the trained models."""
    ensembler: dict[str, Any]
    """An ensembler's `spec()`."""

    @property
    def stage(self) -> Stage:
        return "ensemble"


class TableJob(BaseJob):
    """Train a recipe of a benchmark's table in full, and predict some parts with it."""

    kind: Literal["table"] = "table"
    recipe: Recipe
    parts: list[str]


TrialJob = Annotated[TrainJob | RefitJob | EnsembleJob, Field(discriminator="kind")]
Job = Annotated[TrainJob | RefitJob | EnsembleJob | TableJob, Field(discriminator="kind")]
read_job = TypeAdapter[Job](Job).validate_json


class Update(BaseModel):
    """A job's state so far."""

    recipe: Recipe | None = None
    """As it was adjusted to the job's time."""
    curves: Curves = []
    score: float | None = None
    resampled: list[float] = []
    """The score on resamples of the validation part, which are the same for every trial."""
    computing: float = 0.0
    """Seconds of training and predicting, less those spent waiting for data."""
    training_seconds: float = 0.0
    """Wall time from the job's start until its weights were stored."""
    state: Literal["running", "finished", "cut short", "pruned", "failed", "stopped"] = "running"
    """A job is stopped by a fault that isn't its own, and that stops the command too."""
    fit: str | None = None
    """The id of the trained model."""
    error: str = ""
    worker: str = ""


class Queue(Protocol):
    """A source of numbered jobs, which hears how they go. A table is one, and so is a search."""

    def take(self) -> tuple[int, Job] | None:
        """None means wait for the running jobs. If there is none, all is done."""

    def put_back(self, number: int) -> None:
        """The job lost its worker, and is to be taken again."""

    def prunes(self, number: int, update: Update) -> bool:
        """Whether the job is to end at this update."""

    def record(self, number: int, update: Update) -> None:
        """Every job's last update is the only one that isn't running."""


def record_end(queue: Queue, number: int, last: Update) -> None:
    """Give the queue the update at which a job ended or was pruned."""
    if last.state == "stopped":
        raise FatalError(last.error)
    if last.state == "running":
        last.state = "pruned"
    queue.record(number, last)

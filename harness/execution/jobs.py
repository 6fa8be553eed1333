"""What passes between a command and whatever runs its jobs."""

import math
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field, TypeAdapter

from harness.config.recipe import Recipe
from harness.errors import FatalError
from harness.training.fits import Curves

Stage = Literal["heads", "fine-tuning", "cross-validation", "ensemble"]
"""A trial's kind, as its `harness.stage` tag has it."""


class BaseJob(BaseModel):
    """What every job has."""

    seed: int
    fold: int = 0
    threads: int = 1


class TrainJob(BaseJob):
    """Train a recipe, and score it on the fold that it holds out."""

    kind: Literal["train"] = "train"
    recipe: Recipe
    seconds: float | None = None
    """The training ends after this long."""
    paced: bool = False
    """Whether its epochs shrink to fit in `seconds`. If not, it is cut short at that time."""
    feature_seconds: float | None = None
    """How long frozen features may take. If they need more, it is pruned at once.

    Features and training together get the longer of the two limits.
    """
    shrinkable: bool = False
    """Whether its images may get smaller, so that their features fit."""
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


class CrossValidationJob(BaseJob):
    """Train a recipe with each fold held out for its score, and then on all folds for use."""

    kind: Literal["cross-validate"] = "cross-validate"
    recipe: Recipe

    @property
    def stage(self) -> Stage:
        return "cross-validation"


class EnsembleJob(BaseJob):
    """Join trained models, and score them on the images that they held out."""

    kind: Literal["ensemble"] = "ensemble"
    groups: list[list[str]]
    """The ids of the trained models. A group's hold out different folds, and are averaged."""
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


class PredictJob(BaseJob):
    """Store a trained model's predictions for a part."""

    kind: Literal["predict"] = "predict"
    fit: str
    part: str


TrialJob = Annotated[TrainJob | CrossValidationJob | EnsembleJob, Field(discriminator="kind")]
Job = Annotated[
    TrainJob | CrossValidationJob | EnsembleJob | TableJob | PredictJob, Field(discriminator="kind")
]
read_job = TypeAdapter[Job](Job).validate_json


class Update(BaseModel):
    """A job's state so far."""

    recipe: Recipe | None = None
    """As it was adjusted to the job's time."""
    curves: Curves = []
    score: float | None = None
    """On the validation part, or on the fold that the recipe holds out in its place."""
    out_of_fold: list[float] = []
    """The score on all the images that were held out, and then on resamples of them.

    Trials that hold out the same images get the same resamples.
    """
    images: int = 0
    """How many those are."""
    epochs: float = 0.0
    """How many epochs' worth of draws it has trained on."""
    epoch_seconds: float = 0.0
    """What a whole epoch took, whenever it was trained."""
    costs: dict[str, float] = {}
    """Seconds that each backbone takes to see an image, with the job's threads and image size."""
    loading: float = 0.0
    """Seconds that it took to build them."""
    needs: float | None = None
    """The seconds that its features would take, if it was pruned because they didn't fit."""
    feature_seconds: float = 0.0
    computing: float = 0.0
    """Seconds of training and predicting, less those for features and for waiting for data."""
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

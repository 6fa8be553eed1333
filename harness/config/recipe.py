"""A recipe: all the settings for training one network, in a benchmark's row or in a trial."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from harness.errors import UserError, unknown_name
from harness.interfaces.augmentation import Augmentation
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.interfaces.head import Head
from harness.interfaces.loss import Loss
from harness.interfaces.parameters import Parameters
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.sampler import Sampler
from harness.interfaces.task import Task
from harness.registry import build, check_task, validate
from harness.storage.keys import key_of

AS_SPEC = PlainSerializer(Component.spec)
FINE_TUNING_ONLY = (
    "unfreeze",
    "backbone_learning_rate",
    "layer_decay",
    "first_scale",
    "drop_tokens",
)
"""The settings that only concern fine-tuning a backbone."""


def _by_name(interface: type[Component]) -> PlainValidator:
    return PlainValidator(lambda spec: build(interface, spec))


class Recipe(Parameters):
    """The components and settings with which one network is trained."""

    preprocess: tuple[Annotated[Preprocessor, _by_name(Preprocessor), AS_SPEC], ...]
    image_size: int = Field(224, ge=32, le=2048)
    sampler: Annotated[Sampler, _by_name(Sampler), AS_SPEC]
    augmentation: Annotated[Augmentation, _by_name(Augmentation), AS_SPEC]
    backbone: tuple[Annotated[Backbone, _by_name(Backbone), AS_SPEC], ...]
    head: Annotated[Head, _by_name(Head), AS_SPEC]
    loss: Annotated[Loss, _by_name(Loss), AS_SPEC]

    unfreeze: float = Field(1.0, ge=0, le=1)
    """The fraction of each backbone's blocks that train, counted from the output.

    At 0 the backbones are frozen, and their features are computed once and cached.
    """
    views: int = Field(2, ge=1)
    """With frozen backbones, the cached versions of each image: one plain, the rest augmented."""
    start_from: "Recipe | None" = None
    """A recipe whose trained weights are this one's starting point."""
    validation_fold: int = Field(0, ge=0)
    """The fold that is held out. 0 is the validation part, and others divide the training part."""
    with_validation: bool = False
    """Hold nothing out. Its held-out predictions are those of `start_from`, or cross-validated."""
    first_scale: float = Field(1, ge=0.25, le=1)
    """Progressive resizing: the first epoch's image size, as a fraction of `image_size`.

    It applies only if the backbones and the head accept other sizes.
    """
    drop_tokens: float = Field(0, ge=0, lt=1)
    """The share of patches that a transformer skips at random, in all but the last epoch."""

    epochs: int = Field(12, ge=1)
    epoch_share: float = Field(1, gt=0, le=1)
    """The fraction of the sampler's draws that each epoch trains on."""
    batch_size: int = Field(16, ge=1)
    micro_batch: int | None = Field(None, ge=1)
    """Images in one forward pass. Gradients accumulate up to `batch_size`.

    None chooses a size that fits the memory.
    """
    optimizer: Literal["adamw", "adam"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0)
    backbone_learning_rate: float | None = Field(None, gt=0)
    layer_decay: float = Field(1.0, gt=0, le=1)
    weight_decay: float = Field(0.05, ge=0)
    schedule: Literal["cosine", "restarts", "plateau"] = "cosine"
    plateau_factor: float = Field(0.2, gt=0, lt=1)
    plateau_patience: int = Field(2, ge=1)
    patience: int | None = Field(None, ge=1)
    """Stop after this many epochs without a lower validation loss."""
    keep: Literal["best-score", "best-loss", "last", "average"] = "best-score"
    """Which epoch's weights to keep. `average` takes their mean over the second half of epochs."""
    validate_every: int = Field(1, ge=1)
    """The number of epochs between validations. The last epoch is always validated."""
    flip_at_test: bool = False
    """Test-time augmentation: average the predictions for an image and its mirror image."""
    reconcile: bool = False
    """At prediction, make a summary label such as "normal" consistent with the other labels."""

    @model_validator(mode="after")
    def _check_backbone_count(self) -> "Recipe":
        if (given := len(self.backbone)) != (needed := self.head.backbones):
            raise ValueError(f"the {self.head.name} head reads {needed} backbone(s), not {given}")
        return self

    @model_validator(mode="after")
    def _check_validation_settings(self) -> "Recipe":
        validates = self.patience or self.schedule == "plateau" or self.keep.startswith("best")
        if validates and self.validate_every > 1:
            raise ValueError("patience, a plateau and keeping the best need validate_every = 1")
        if self.with_validation and (validates or self.validation_fold):
            raise ValueError("with_validation needs no fold held out, and no choice made by one")
        return self

    @classmethod
    def parse(cls, table: Mapping[str, Any], what: str = "the recipe") -> "Recipe":
        """Build a recipe from a table of settings. `what` names it in error messages."""
        for key in table.keys() - cls.model_fields.keys():
            raise unknown_name("setting", key, cls.model_fields)
        if "backbone" not in table:
            raise UserError(f"Name a backbone for {what}.")
        lists = {key: listed(table[key]) for key in ("backbone", "preprocess") if key in table}
        return validate(cls, {**table, **lists}, what)

    def but(self, **changes: Any) -> "Recipe":
        """A validated copy with these settings changed."""
        return Recipe.parse(dict(self) | changes)

    @property
    def frozen(self) -> bool:
        """Whether only the head trains."""
        return self.unfreeze == 0

    @property
    def solved(self) -> bool:
        """Whether its head is fitted in closed form, in place of all the epochs."""
        return self.frozen and self.head.closed_form

    def canonical(self) -> "Recipe":
        """A copy with its unused settings at their defaults, so that equivalent recipes match."""
        unused = set(FINE_TUNING_ONLY) - {"unfreeze"} if self.frozen else {"views"}
        if self.schedule != "plateau":
            unused |= {"plateau_factor", "plateau_patience"}
        return self.but(**{name: Recipe.model_fields[name].default for name in unused})

    @property
    def title(self) -> str:
        return f"{self.head.title} on {' + '.join(b.title for b in self.backbone)}"

    def components(self) -> Iterator[Component]:
        yield from (*self.preprocess, *self.backbone)
        yield from (self.sampler, self.augmentation, self.head, self.loss)

    def check(self, task: Task) -> None:
        """Raise UserError if a component doesn't support this kind of task."""
        for component in self.components():
            check_task(component, task)

    def key(self) -> str:
        """A hash of the settings, the components' code and the backbones' starting weights."""
        start = self.start_from and self.start_from.key()
        return key_of(dict(self) | {"start_from": start}, [b.weights_key() for b in self.backbone])


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]

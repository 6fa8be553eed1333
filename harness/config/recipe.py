"""A recipe: all that decides how one network is trained. A table row is one; so is a trial."""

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
"""The settings that are about a backbone that trains."""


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
    """The share of each backbone's blocks that train, from the top. At 0, features are stored."""
    views: int = Field(2, ge=1)
    """With stored features: the plain image, and this many less one augmented copies."""
    start_from: "Recipe | None" = None
    """A recipe whose trained weights are this one's starting point."""
    with_validation: bool = False
    """Train on the validation part too. The validation predictions stay those of `start_from`."""
    first_scale: float = Field(1, ge=0.25, le=1)
    """The resolution rises from this share of `image_size`, if the backbones and head allow it."""
    drop_tokens: float = Field(0, ge=0, lt=1)
    """The share of patches that a transformer skips at random, in all but the last epoch."""

    epochs: int = Field(12, ge=1)
    epoch_share: float = Field(1, gt=0, le=1)
    """The share of its draws that each epoch uses."""
    batch_size: int = Field(16, ge=1)
    micro_batch: int | None = Field(None, ge=1)
    """Images in one pass; gradients accumulate up to `batch_size`. None fits it to the hardware."""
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
    """Which epoch's weights. The average is over the ends of the second half's epochs."""
    validate_every: int = Field(1, ge=1)
    """Epochs. The last one is always validated."""
    flip_at_test: bool = False
    reconcile: bool = False
    """Make a label such as "normal", which the others decide, agree with them at prediction."""

    @model_validator(mode="after")
    def _head_gets_its_backbones(self) -> "Recipe":
        if (given := len(self.backbone)) != (needed := self.head.backbones):
            raise ValueError(f"the {self.head.name} head reads {needed} backbone(s), not {given}")
        return self

    @model_validator(mode="after")
    def _decisions_get_their_validation(self) -> "Recipe":
        watched = self.patience or self.schedule == "plateau" or self.keep.startswith("best")
        if watched and self.validate_every > 1:
            raise ValueError("patience, a plateau and keeping the best need validate_every = 1")
        if self.with_validation and (watched or not self.start_from):
            raise ValueError("with_validation needs start_from, and no choice made by validation")
        return self

    @classmethod
    def parse(cls, table: Mapping[str, Any], what: str = "the recipe") -> "Recipe":
        for key in table.keys() - cls.model_fields.keys():
            raise unknown_name("setting", key, cls.model_fields)
        if "backbone" not in table:
            raise UserError(f"Name a backbone for {what}.")
        lists = {key: listed(table[key]) for key in ("backbone", "preprocess") if key in table}
        return validate(cls, {**table, **lists}, what)

    def but(self, **changes: Any) -> "Recipe":
        return Recipe.parse(dict(self) | changes)

    @property
    def frozen(self) -> bool:
        return self.unfreeze == 0

    def canonical(self) -> "Recipe":
        """The same training, with the defaults of the settings that it never reads."""
        idle = set(FINE_TUNING_ONLY) - {"unfreeze"} if self.frozen else {"views"}
        if self.schedule != "plateau":
            idle |= {"plateau_factor", "plateau_patience"}
        return self.but(**{name: Recipe.model_fields[name].default for name in idle})

    @property
    def title(self) -> str:
        return f"{self.head.title} on {' + '.join(b.title for b in self.backbone)}"

    def components(self) -> Iterator[Component]:
        yield from (*self.preprocess, *self.backbone)
        yield from (self.sampler, self.augmentation, self.head, self.loss)

    def check(self, task: Task) -> None:
        for component in self.components():
            check_task(component, task)

    def key(self) -> str:
        """Covers the settings, the components' source and the backbones' starting weights."""
        start = self.start_from and self.start_from.key()
        return key_of(dict(self) | {"start_from": start}, [b.weights_key() for b in self.backbone])


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]

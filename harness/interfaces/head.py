"""A head turns the features of one or more backbones into logits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from harness.interfaces.backbone import Features
from harness.interfaces.component import Component
from harness.interfaces.task import Image, Task


class FeatureShape(NamedTuple):
    """The sizes of one backbone's `Features`."""

    channels: int
    rows: int
    columns: int
    summary: int

    @classmethod
    def of(cls, features: Features) -> "FeatureShape":
        _, channels, rows, columns = features.map.shape
        return cls(channels, rows, columns, features.summary.shape[1])


@dataclass(frozen=True)
class HeadShapes:
    """What a head must know to build its network."""

    task: Task
    features: Sequence[FeatureShape]
    """One for each backbone."""
    image_size: int
    prior: Tensor
    """The logits of the labels' training frequencies: a good start for an output layer's bias."""

    @property
    def outputs(self) -> int:
        return len(self.task.labels)


@dataclass(frozen=True)
class HeadInputs:
    """What a head's network gets for a batch."""

    features: Sequence[Features]
    images: Tensor
    """RGB in 0..1, [batch, 3, size, size]. Empty unless the head `reads_image`."""
    targets: Tensor | None = None
    """[batch, labels], NaN where unknown. None outside training."""


@dataclass(frozen=True)
class Branch:
    """One of several outputs. Their losses and their probabilities are summed by weight."""

    logits: Tensor
    weight: float = 1.0
    scored: Tensor | None = None
    """[batch, labels]: False keeps a target out of the loss, as when it was shown to the head."""


def as_branches(output: Tensor | Sequence[Branch]) -> list[Branch]:
    return [Branch(output)] if isinstance(output, Tensor) else list(output)


class HeadNetwork(nn.Module, ABC):
    """The torch module that a `Head` builds."""

    @abstractmethod
    def forward(self, inputs: HeadInputs) -> Tensor | Sequence[Branch]:
        """Logits [batch, labels], or branches of them whose weights sum to 1."""

    def end_epoch(self) -> None:
        """Change state that has no gradient. Keep it in buffers of fixed shape, so it is saved."""

    def pictures(self, image: Image) -> dict[str, Image]:
        """Drawings of what was learnt over a training image, by name, for the run's artifacts."""
        return {}


class Head(Component):
    """A classifier on the features of one or more backbones."""

    kind = "head"
    backbones: ClassVar[int] = 1
    """How many backbones it reads."""
    reads_maps: ClassVar[bool] = True
    """Set it to False if summaries are enough. Stored maps are then left on disk."""
    reads_image: ClassVar[bool] = False
    any_size: ClassVar[bool] = False
    """Whether one network reads maps of any size, so that the resolution can rise as it trains."""

    @abstractmethod
    def build(self, shapes: HeadShapes) -> HeadNetwork:
        """A new network. Raise UserError if the parameters don't suit these shapes."""

"""A head turns the features of one or more backbones into logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
    """The argument of `Head.build`: the task, and the sizes of the head's inputs."""

    task: Task
    features: Sequence[FeatureShape]
    """One for each backbone."""
    image_size: int
    prior: Tensor
    """The logits of the labels' training frequencies: a good start for an output layer's bias."""

    @property
    def outputs(self) -> int:
        """The number of logits for each image: one for each label."""
        return len(self.task.labels)


@dataclass(frozen=True)
class HeadInputs:
    """One batch of inputs to a `HeadNetwork`."""

    features: Sequence[Features]
    """One for each backbone."""
    images: Tensor
    """RGB in 0..1, [batch, 3, size, size]. Empty unless the head `reads_image`."""
    targets: Tensor | None = None
    """[batch, labels], NaN where unknown. None outside training."""


@dataclass(frozen=True)
class Branch:
    """One set of logits from a head that has several outputs.

    The branches' losses are summed by `weight`, and so are their probabilities.
    """

    logits: Tensor
    weight: float = 1.0
    scored: Tensor | None = None
    """A mask [batch, labels]. False leaves a target out of the loss, such as one the head saw."""


def as_branches(output: Tensor | Sequence[Branch]) -> list[Branch]:
    return [Branch(output)] if isinstance(output, Tensor) else list(output)


class HeadNetwork(nn.Module, ABC):
    """The torch module that a `Head` builds."""

    @abstractmethod
    def forward(self, inputs: HeadInputs) -> Tensor | Sequence[Branch]:
        """Logits [batch, labels], or branches of them whose weights sum to 1."""

    def solve(
        self, features: Sequence[Features], targets: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """For a `closed_form` head: set the weights from all the training images at once.

        `loss` is the recipe's, summed over logits [images, labels]. Returns the loss reached.
        """
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Called after each training epoch, to update state that isn't learnt by gradient.

        Keep such state in buffers of fixed shape, so that it is saved with the weights.
        """

    def pictures(self, image: Image) -> dict[str, Image]:
        """Named visualisations of what the head learnt, drawn on a training image.

        They are logged as the run's artifacts, if the head `reads_image`.
        """
        return {}


class Head(Component):
    """A classifier on the features of one or more backbones."""

    kind = "head"
    backbones: ClassVar[int] = 1
    """How many backbones it reads."""
    reads_maps: ClassVar[bool] = True
    """Whether it uses `Features.map`. If it uses only `summary`, False saves loading the maps."""
    reads_image: ClassVar[bool] = False
    """Whether it uses `HeadInputs.images`, beside the features."""
    any_size: ClassVar[bool] = False
    """Whether its network accepts maps of any size, which progressive resizing needs."""
    closed_form: ClassVar[bool] = False
    """Whether, on frozen backbones, its network's `solve` takes the place of all the epochs."""

    @abstractmethod
    def build(self, shapes: HeadShapes) -> HeadNetwork:
        """Build a new network. Raise UserError if the parameters don't suit these shapes."""

"""A sampler rebalances classes: it turns the training labels into an epoch's draws."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from harness.interfaces.component import Component
from harness.interfaces.task import Array, Task


@dataclass(frozen=True)
class Draws:
    """The samples of one epoch, as a sampler returns them. Each is called a draw.

    Draw i blends two training examples, in pixels and in targets: `1 - ratio[i]` of example
    `index[i]`, and `ratio[i]` of example `partner[i]`. Use `Draws.of` for plain examples.
    """

    index: Array
    partner: Array
    ratio: Array

    @classmethod
    def of(cls, index: Array) -> Self:
        """Draws of these examples as they are, without blending."""
        return cls(index, index, np.zeros(len(index)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Array | slice) -> "Draws":
        return Draws(self.index[rows], self.partner[rows], self.ratio[rows])


@dataclass(frozen=True)
class TrainingSet:
    """The training data that a sampler chooses from. `Draws` index the rows of `targets`."""

    task: Task
    targets: Array
    """[examples, labels]: 1, 0, or NaN where unknown."""
    thumbnails: Callable[[], Array]
    """Call it for a small copy of each image: uint8 [examples, 32, 32, 3]."""


class Sampler(Component):
    """A class-rebalancing method, which chooses the training examples of each epoch."""

    kind = "sampler"
    redraws: ClassVar[bool] = True
    """Whether `draw` is called for each epoch. If not, its first result is reshuffled each time."""

    @abstractmethod
    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        """Choose one epoch's samples, in any order. Take all randomness from `rng`."""

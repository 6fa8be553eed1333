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
    """Draw i is example `index[i]`, moved `ratio[i]` of the way towards example `partner[i]`."""

    index: Array
    partner: Array
    ratio: Array

    @classmethod
    def of(cls, index: Array) -> Self:
        """Draws that blend nothing."""
        return cls(index, index, np.zeros(len(index)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Array | slice) -> "Draws":
        return Draws(self.index[rows], self.partner[rows], self.ratio[rows])


@dataclass(frozen=True)
class TrainingSet:
    """All that a sampler may see. Draws count rows of `targets`."""

    task: Task
    targets: Array
    """[examples, labels]: 1, 0, or NaN where unknown."""
    thumbnails: Callable[[], Array]
    """Returns uint8 [examples, 32, 32, 3]."""


class Sampler(Component):
    """A way to rebalance classes, by choosing the examples of an epoch."""

    kind = "sampler"
    redraws: ClassVar[bool] = True
    """Whether each epoch has new draws. If not, the first are shuffled and used again."""

    @abstractmethod
    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        """One epoch's draws, in any order."""

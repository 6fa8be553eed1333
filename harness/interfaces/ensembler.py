"""An ensembler turns members' predictions into one."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from harness.interfaces.component import Component
from harness.interfaces.task import Array, Task

State = dict[str, Any]
"""What `Ensembler.fit` learnt, as JSON data. It is saved with the model."""


@dataclass(frozen=True)
class Validation:
    """The data that an ensembler is fitted on: its members' validation predictions, and targets."""

    task: Task
    predictions: Array
    """[members, images, labels]"""
    targets: Array
    """[images, labels]"""
    score: Callable[[Array, Array], float]
    """The benchmark's score, from targets and probabilities. Higher is better."""


class Ensembler(Component):
    """A method that combines the probabilities of several models, its members, into one."""

    kind = "ensembler"
    members: ClassVar[int | None] = None
    """How many members it takes, or None for any number."""

    def fit(self, validation: Validation) -> State:
        """Learn what `combine` needs, such as the members' weights. By default, nothing."""
        return {}

    @abstractmethod
    def combine(self, predictions: Array, state: State) -> Array:
        """Combine probabilities [members, images, labels] into [images, labels]."""

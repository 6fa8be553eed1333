"""An ensembler turns members' predictions into one."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from harness.interfaces.component import Component
from harness.interfaces.task import Array, Task

State = dict[str, Any]
"""What fitting learnt, as JSON data."""


@dataclass(frozen=True)
class Validation:
    """All that an ensembler may learn from."""

    task: Task
    predictions: Array
    """[members, images, labels]"""
    targets: Array
    """[images, labels]"""
    score: Callable[[Array, Array], float]
    """The benchmark's score, from targets and probabilities. Higher is better."""


class Ensembler(Component):
    """A way to join several models' probabilities."""

    kind = "ensembler"
    members: ClassVar[int | None] = None
    """How many members it takes, or None for any number."""

    def fit(self, validation: Validation) -> State:
        return {}

    @abstractmethod
    def combine(self, predictions: Array, state: State) -> Array:
        """From probabilities [members, images, labels] to [images, labels]."""

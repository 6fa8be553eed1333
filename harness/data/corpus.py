"""The data as training sees it. Under the held-out protocol, the test labels aren't in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.interfaces.task import Array, Task
from harness.storage.keys import key_of


@dataclass(frozen=True)
class Corpus:
    """The images, labels and parts that training may see."""

    task: Task
    paths: Sequence[Path]
    digests: Sequence[str]
    targets: Array
    groups: Array
    """The same number for a patient's images and for duplicates."""
    train: Array
    """Row numbers, as are `validation` and `test`."""
    validation: Array
    test: Array
    resplit: tuple[float, float] | None = None
    """The validation and test shares of a published protocol that splits draws, not images."""

    @property
    def held_out(self) -> bool:
        return not self.resplit and not np.isin(self.validation, self.test).any()

    @cached_property
    def key(self) -> str:
        """Covers all that can reach a model's weights."""
        seen = [
            [np.array(self.digests)[rows].tolist(), self.targets[rows].tolist()]
            for rows in (self.train, self.validation)
        ]
        return key_of(self.task.kind, self.task.labels, seen, self.resplit)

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
    """The images, labels and split that training may see. Arrays have a row for each image."""

    task: Task
    paths: Sequence[Path]
    digests: Sequence[str]
    targets: Array
    groups: Array
    """The same number for a patient's images and for duplicates."""
    train: Array
    """The row numbers of the training part. `validation` and `test` hold row numbers too."""
    validation: Array
    test: Array
    resplit: tuple[float, float] | None = None
    """The validation and test shares, if a published protocol splits the data after resampling."""

    @property
    def held_out(self) -> bool:
        """Whether validation images are kept apart from both the training and the test images."""
        return not self.resplit and not np.isin(self.validation, self.test).any()

    @cached_property
    def key(self) -> str:
        """A hash of all the data that can affect a model's weights."""
        seen = [
            [np.array(self.digests)[rows].tolist(), self.targets[rows].tolist()]
            for rows in (self.train, self.validation)
        ]
        return key_of(self.task.kind, self.task.labels, seen, self.resplit)

"""The data as training sees it. Under the held-out protocol, the test labels aren't in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.data.split import stratify
from harness.errors import UserError
from harness.interfaces.task import Array, Task
from harness.storage.keys import key_of

MOST_FOLDS = 10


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
    def folds(self) -> list[Array]:
        """The rows of each fold: the validation part, and pieces of the training part of its size.

        They are stratified, and keep patients and duplicates together.
        """
        groups = self.groups[self.train]
        count = min(round(len(self.train) / len(self.validation)), MOST_FOLDS - 1)
        if not self.held_out or count < 2:
            return [self.validation]
        shares = {str(number): 1 / count for number in range(count)}
        strata = self.targets[self.train] == 1
        fold_of = np.array(stratify(strata, groups, shares, [""] * len(groups)))
        pieces = [self.train[fold_of == name] for name in shares if name in fold_of]
        return [self.validation, *pieces]

    def holding_out(self, fold: int) -> "Corpus":
        """The corpus whose validation part is that fold, and which trains on the others."""
        if fold == 0:
            return self
        if fold >= len(self.folds):
            raise UserError(
                f"validation_fold is {fold}, but the last fold is {len(self.folds) - 1}."
            )
        rest = np.setdiff1d(np.union1d(self.train, self.validation), self.folds[fold])
        return replace(self, train=rest, validation=self.folds[fold])

    @cached_property
    def key(self) -> str:
        """A hash of all the data that can affect a model's weights."""
        seen = [
            [np.array(self.digests)[rows].tolist(), self.targets[rows].tolist()]
            for rows in (self.train, self.validation)
        ]
        return key_of(self.task.kind, self.task.labels, seen, self.resplit)

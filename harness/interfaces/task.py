"""The prediction task, and the array types that the interfaces share."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""RGB pixels, [height, width, 3]."""

TaskKind = Literal["multi-label", "multi-class", "ordinal"]


@dataclass(frozen=True)
class Task:
    """A classification task: its kind, and the names of its labels.

    Targets and probabilities have one column for each label, whatever the kind. A multi-class or
    ordinal target is one-hot. An unknown target is NaN. Ordinal labels go from the lowest grade
    to the highest. Of two classes, the second is the positive one.
    """

    kind: TaskKind
    labels: tuple[str, ...]

    @property
    def exclusive(self) -> bool:
        """Whether each image has exactly one label."""
        return self.kind != "multi-label"

    @property
    def binary(self) -> bool:
        """Whether there are just two classes."""
        return self.exclusive and len(self.labels) == 2

    def one_hot(self, label: str | None) -> tuple[float, ...]:
        """The one-hot targets for that class. For None, an unknown class, they are all NaN."""
        if label is None:
            return (float("nan"),) * len(self.labels)
        index = self.labels.index(label)
        return tuple(float(column == index) for column in range(len(self.labels)))

"""A metric scores predictions, on many weightings of the images at once."""

import math
from abc import abstractmethod
from typing import ClassVar

from harness.interfaces.component import Component
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array


class Metric(Component):
    """A set of named figures that score predictions."""

    kind = "metric"
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """The figures that can't rank models, since a benchmark's score is maximised."""
    example_labels: ClassVar[tuple[str, ...]] = ()
    """For `harness check`: the first labels of the task, if the metric needs certain ones."""

    @abstractmethod
    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        """Named figures, with a value for each row of `outcomes.weights`; NaN if undefined."""

    def limits(self, figure: str) -> tuple[float, float]:
        """The lowest and highest value that a figure can have. Its interval stays within them."""
        return -math.inf, math.inf

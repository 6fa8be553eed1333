"""A metric scores predictions, on many weightings of the images at once."""

import math
from abc import abstractmethod
from typing import ClassVar

from harness.interfaces.component import Component
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array


class Metric(Component):
    """A group of named scores for predictions, such as AUC and F1. Each is called a figure."""

    kind = "metric"
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """The figures for which lower is better. None of them can be a benchmark's `score`."""
    example_labels: ClassVar[tuple[str, ...]] = ()
    """Label names that the metric requires. `harness check` puts them first in its test task."""

    @abstractmethod
    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        """Each figure by name, with one value per row of `outcomes.weights`; NaN if undefined."""

    def limits(self, figure: str) -> tuple[float, float]:
        """A figure's lowest and highest possible value, which bound its confidence interval."""
        return -math.inf, math.inf

import numpy as np
from pydantic import Field

from harness.plugin import Array, Ensembler, Range, State
from harness_plugins.papers import HYBRID


class Weighted(Ensembler):
    """a times the first member plus b times the second, where b = 1 - a. Equation 4."""

    name = "weighted"
    citation = HYBRID
    members = 2
    space = {"a": Range(0.2, 0.8)}

    a: float = Field(0.6, ge=0, le=1)

    @property
    def title(self) -> str:
        return f"weighted {self.a:.2f}/{1 - self.a:.2f}"

    def combine(self, predictions: Array, state: State) -> Array:
        return np.asarray(self.a * predictions[0] + (1 - self.a) * predictions[1])

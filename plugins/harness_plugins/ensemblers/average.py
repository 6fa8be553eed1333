import numpy as np

from harness.plugin import Array, Ensembler, State
from harness_plugins.papers import FUSION


class Average(Ensembler):
    """The mean of the members' probabilities. Section 3.5."""

    name = "average"
    citation = FUSION

    def combine(self, predictions: Array, state: State) -> Array:
        return np.asarray(predictions.mean(axis=0))

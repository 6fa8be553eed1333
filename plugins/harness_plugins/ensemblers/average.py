import numpy as np

from harness.interfaces.ensembler import Ensembler, State
from harness.interfaces.task import Array
from harness_plugins.papers import FUSION


class Average(Ensembler):
    """The mean of the members' probabilities. Section 3.5."""

    name = "average"
    citation = FUSION

    def combine(self, predictions: Array, state: State) -> Array:
        return np.asarray(predictions.mean(axis=0))

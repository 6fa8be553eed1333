import numpy as np
from pydantic import Field
from scipy.optimize import nnls

from harness.plugin import Array, Ensembler, State, Validation


class Bagging(Ensembler):
    """Least-squares weights for the probabilities, averaged over resamples of the images."""

    name = "bagging"
    citation = "Breiman 1996"

    resamples: int = Field(30, ge=1, le=10**5)

    def fit(self, validation: Validation) -> State:
        members, images, _ = validation.predictions.shape
        rng, total = np.random.default_rng(0), np.full(members, 1e-9)
        for _ in range(self.resamples):
            rows = rng.integers(images, size=images)
            targets = validation.targets[rows]
            if (known := ~np.isnan(targets)).any():
                total += nnls(validation.predictions[:, rows][:, known].T, targets[known])[0]
        return {"weights": (total / total.sum()).tolist()}

    def combine(self, predictions: Array, state: State) -> Array:
        return np.tensordot(state["weights"], predictions, axes=1)

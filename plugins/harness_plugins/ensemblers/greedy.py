import numpy as np
from pydantic import Field

from harness.plugin import Array, Ensembler, State, Validation


class Greedy(Ensembler):
    """Forward selection with replacement, averaged over resamples so as not to follow noise."""

    name = "greedy"
    citation = "Caruana and others 2004"

    picks: int = Field(5, ge=1, le=10**5)
    resamples: int = Field(8, ge=1, le=10**5)

    def fit(self, validation: Validation) -> State:
        members, images, _ = validation.predictions.shape
        rng, counts = np.random.default_rng(0), np.zeros(members)
        for _ in range(self.resamples):
            rows = rng.integers(images, size=images)
            targets, candidates = validation.targets[rows], validation.predictions[:, rows]
            total = np.zeros_like(candidates[0])
            for picked in range(1, self.picks + 1):
                scores = [validation.score(targets, (total + one) / picked) for one in candidates]
                best = np.nan_to_num(scores, nan=-np.inf).argmax()
                total += candidates[best]
                counts[best] += 1
        return {"weights": (counts / counts.sum()).tolist()}

    def combine(self, predictions: Array, state: State) -> Array:
        return np.tensordot(state["weights"], predictions, axes=1)

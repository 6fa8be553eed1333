import numpy as np

from harness.plugin import Draws, Sampler, TrainingSet
from harness_plugins.papers import HYBRID


class WeightedRandom(Sampler):
    """N draws with replacement, each image weighted by the sum of 1 / count over its labels.

    Section 3.1. The paper's data has no image without a label; here those count as one more label,
    or the healthy eyes of a set with no "normal" column would never be drawn.
    """

    name = "weighted"
    citation = HYBRID

    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        has = data.targets == 1
        has = np.column_stack([has, ~has.any(axis=1)])
        weights = has @ (1 / np.maximum(has.sum(axis=0), 1))
        return Draws.of(rng.choice(len(has), len(has), p=weights / weights.sum()))

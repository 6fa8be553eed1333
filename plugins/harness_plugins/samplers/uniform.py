import numpy as np

from harness.plugin import Draws, Sampler, TrainingSet


class Uniform(Sampler):
    """Every training image once an epoch."""

    name = "uniform"
    redraws = False

    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        return Draws.of(np.arange(len(data.targets)))

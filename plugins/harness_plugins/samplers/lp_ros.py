import numpy as np
from pydantic import Field

from harness.plugin import Choice, Draws, Sampler, TrainingSet
from harness_plugins.papers import MURED


class LabelPowersetOversampler(Sampler):
    """LP-ROS: clone members of the label sets that are smaller than the mean.

    The clones are dealt out in turn, smallest sets first, and none grows past the mean.
    """

    name = "lp-ros"
    citation = f"Charte and others 2015; {MURED}"
    redraws = False
    space = {"share": Choice(0.1, 0.3)}

    share: float = Field(0.1, gt=0, le=1e4, description="Clones, as a share of the training images")

    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        from imblearn.over_sampling import RandomOverSampler  # slow to import

        _, label_set, sizes = np.unique(
            data.targets == 1, axis=0, return_inverse=True, return_counts=True
        )
        room = np.maximum(np.ceil(sizes.mean()).astype(int) - sizes, 0)
        turns = sorted((turn, sizes[s], s) for s in range(len(sizes)) for turn in range(room[s]))
        dealt = [s for _, _, s in turns[: round(self.share * len(label_set))]]
        index = np.arange(len(label_set))
        if dealt:
            wanted = dict(enumerate(sizes + np.bincount(dealt, minlength=len(sizes))))
            cloner = RandomOverSampler(sampling_strategy=wanted, random_state=rng.integers(2**31))
            index = cloner.fit_resample(index[:, None], label_set)[0][:, 0]
        return Draws.of(index)

from dataclasses import replace

import numpy as np

from harness.plugin import Array, Metric, Outcomes, Task, unknown_name
from harness_plugins.metrics.model_score import ModelScore

SCREENING, FIRST_RARE = "Disease_Risk", "CWS"


class RfmidChallenge(Metric):
    """The RIADD challenge's score, over 27 diseases and OTHER, which joins the 18 rarest.

    An image's probability of OTHER is the highest of those 18.
    """

    name = "rfmid-challenge"
    citation = "Pachade and others 2021"
    tasks = ("multi-label",)
    example_labels = (SCREENING, "DR", FIRST_RARE)

    def limits(self, figure: str) -> tuple[float, float]:
        return 0, 1

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        labels = outcomes.task.labels
        if FIRST_RARE not in labels:
            raise unknown_name("RFMiD label", FIRST_RARE, labels)
        cut = labels.index(FIRST_RARE)
        merged = replace(
            outcomes,
            task=Task("multi-label", (*labels[:cut], "OTHER")),
            targets=_merge(outcomes.targets, cut),
            probabilities=_merge(outcomes.probabilities, cut),
        )
        figures = ModelScore(screening=SCREENING).compute(merged)
        return {"challenge_score": figures.pop("model_score"), **figures}


def _merge(columns: Array, cut: int) -> Array:
    rare = columns[:, cut:]
    other = np.where((rare == 1).any(axis=1), 1, rare.max(axis=1))  # unknown, unless one is there
    return np.column_stack([columns[:, :cut], other])

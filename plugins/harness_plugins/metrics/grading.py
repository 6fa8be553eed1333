import numpy as np
from pydantic import Field

from harness.evaluation.outcomes import Outcomes, ranking, share
from harness.interfaces.metric import Metric
from harness.interfaces.task import Array


class Grading(Metric):
    """Quadratic kappa and, if `referable_from` is set, the AUC for that grade or worse."""

    name = "grading"
    citation = "Cohen 1968"
    tasks = ("ordinal",)

    referable_from: int | None = Field(None, ge=1, description="Counted from 0, the lowest grade")

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        seen = outcomes.confusion  # [weightings, true, predicted]
        grades = np.arange(seen.shape[1])
        penalty = (grades[:, None] - grades) ** 2
        observed = np.einsum("wtp,tp->w", seen, penalty) * seen.sum(axis=(1, 2))
        by_chance = np.einsum("wt,wp,tp->w", seen.sum(axis=2), seen.sum(axis=1), penalty)
        figures = {"kappa": 1 - share(observed, by_chance)}
        if self.referable_from:
            targets = outcomes.targets[:, self.referable_from :].sum(axis=1)
            scores = outcomes.probabilities[:, self.referable_from :].sum(axis=1)
            figures["referable_auc"] = ranking(targets, scores, outcomes.weights)[0]
        return figures

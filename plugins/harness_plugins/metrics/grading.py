import numpy as np
from pydantic import Field

from harness.plugin import (
    Array,
    Metric,
    Outcomes,
    UserError,
    auc_and_precision,
    log_odds,
    safe_ratio,
)


class Grading(Metric):
    """Quadratic kappa and, if `referable_from` is set, the AUC for that grade or worse."""

    name = "grading"
    citation = "Cohen 1968"
    tasks = ("ordinal",)

    referable_from: int | None = Field(None, ge=1, description="Counted from 0, the lowest grade")

    def limits(self, figure: str) -> tuple[float, float]:
        return -1 if figure == "kappa" else 0, 1

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        seen = outcomes.confusion  # [weightings, true, predicted]
        grades = np.arange(seen.shape[1])
        penalty = (grades[:, None] - grades) ** 2
        observed = np.einsum("wtp,tp->w", seen, penalty) * seen.sum(axis=(1, 2))
        by_chance = np.einsum("wt,wp,tp->w", seen.sum(axis=2), seen.sum(axis=1), penalty)
        figures = {"kappa": 1 - safe_ratio(observed, by_chance)}
        if self.referable_from:
            if self.referable_from >= len(grades):
                raise UserError(
                    f"referable_from counts grades from 0, so it is at most {len(grades) - 1} "
                    f"here; got {self.referable_from}."
                )
            targets = outcomes.targets[:, self.referable_from :].sum(axis=1)
            scores = log_odds(outcomes.probabilities, range(self.referable_from, len(grades)))
            figures["referable_auc"] = auc_and_precision(targets, scores, outcomes.weights)[0]
        return figures

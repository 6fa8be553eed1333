import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from harness.plugin import Array, State, Validation
from harness_plugins.ensemblers.logits import LogitSum, as_logits, log_loss


class Stacking(LogitSum):
    """Logistic regression on the members' logits, with weights drawn towards equal ones."""

    name = "stacking"
    citation = "Wolpert 1992; Breiman 1996"

    pull: float = Field(10, ge=0)

    def fit(self, validation: Validation) -> State:
        logits = as_logits(validation.predictions, validation.task.exclusive)
        equal = np.full(len(logits), 1 / len(logits))

        def loss(weights: Array) -> float:
            penalty = self.pull * float(np.sum((weights - equal) ** 2))
            return log_loss(validation, np.tensordot(weights, logits, axes=1)) + penalty

        weights = minimize(loss, equal, bounds=[(0, None)] * len(equal)).x
        return {"weights": weights.tolist(), "exclusive": validation.task.exclusive}

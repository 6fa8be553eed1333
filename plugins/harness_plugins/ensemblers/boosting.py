import numpy as np
from pydantic import Field

from harness.plugin import State, Validation
from harness_plugins.ensemblers.logits import LogitSum, as_logits, log_loss


class Boosting(LogitSum):
    """Each round adds a little of the member that best mends the errors so far."""

    name = "boosting"
    citation = "Friedman 2001, with the members as its base learners"

    rounds: int = Field(30, ge=1, le=10**5)
    step: float = Field(0.05, gt=0)

    def fit(self, validation: Validation) -> State:
        steps = self.step * as_logits(validation.predictions, validation.task.exclusive)
        weights, total, loss = np.zeros(len(steps)), np.zeros_like(steps[0]), np.inf
        for _ in range(self.rounds):
            losses = [log_loss(validation, total + step) for step in steps]
            if losses[best := int(np.argmin(losses))] >= loss:
                break
            weights[best] += self.step
            total, loss = total + steps[best], losses[best]
        return {"weights": weights.tolist(), "exclusive": validation.task.exclusive}

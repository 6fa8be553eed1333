"""What stacking and boosting share: a weighted sum of the members' logits, and its loss."""

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from harness.plugin import Array, Ensembler, State, Validation

SUREST = 1e-6
SLOPE = 1e-3
"""What is surer than `SUREST` counts this much: enough to keep its order, not to outvote others."""


def as_logits(predictions: Array, exclusive: bool) -> Array:
    def logits(margin: float) -> Array:
        bounded = predictions.astype(np.float64).clip(margin, 1 - margin)
        return np.asarray(np.log(bounded) if exclusive else logit(bounded))

    return (1 - SLOPE) * logits(SUREST) + SLOPE * logits(1e-15)


def log_loss(validation: Validation, logits: Array) -> float:
    """Summed over the known targets."""
    targets = validation.targets
    if validation.task.exclusive:
        return -float(np.nansum(targets * log_softmax(logits, axis=1)))
    return -float(np.nansum(targets * log_expit(logits) + (1 - targets) * log_expit(-logits)))


class LogitSum(Ensembler):
    """Its state has one weight for each member, shared by all labels: rare ones are too few."""

    def combine(self, predictions: Array, state: State) -> Array:
        logits = np.tensordot(state["weights"], as_logits(predictions, state["exclusive"]), axes=1)
        return np.asarray(softmax(logits, axis=1) if state["exclusive"] else expit(logits))

"""What stacking and boosting share: a weighted sum of the members' logits, and its loss."""

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from harness.plugin import Array, Ensembler, State, Validation

EPSILON = 1e-6
SLOPE = 1e-3
"""Within `EPSILON` of 0 or 1, logits get this slope: they keep their order, but don't dominate."""


def as_logits(predictions: Array, exclusive: bool) -> Array:
    def logits(margin: float) -> Array:
        bounded = predictions.astype(np.float64).clip(margin, 1 - margin)
        return np.asarray(np.log(bounded) if exclusive else logit(bounded))

    return (1 - SLOPE) * logits(EPSILON) + SLOPE * logits(1e-15)


def log_loss(validation: Validation, logits: Array) -> float:
    """The cross-entropy, summed over the known targets."""
    targets = validation.targets
    if validation.task.exclusive:
        return -float(np.nansum(targets * log_softmax(logits, axis=1)))
    return -float(np.nansum(targets * log_expit(logits) + (1 - targets) * log_expit(-logits)))


class LogitSum(Ensembler):
    """The base of ensemblers that take a weighted sum of the members' logits.

    All labels share a member's weight: a rare label has too few examples to fit its own.
    """

    def combine(self, predictions: Array, state: State) -> Array:
        logits = np.tensordot(state["weights"], as_logits(predictions, state["exclusive"]), axes=1)
        return np.asarray(softmax(logits, axis=1) if state["exclusive"] else expit(logits))

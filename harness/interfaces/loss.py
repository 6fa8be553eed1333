"""A loss also says what logits mean."""

from abc import abstractmethod

from torch import Tensor

from harness.interfaces.component import Component
from harness.interfaces.task import Task

SURE = 20
"""The log-odds of a probability that is 2e-9 short of 1."""


class Loss(Component):
    """A training loss, and the way from its logits to probabilities."""

    kind = "loss"

    @abstractmethod
    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        """The loss for each image and label. The harness masks unknown targets, then averages."""

    def probabilities(self, logits: Tensor, task: Task) -> Tensor:
        if task.exclusive:
            return (-_damped(logits.amax(dim=1, keepdim=True) - logits)).softmax(dim=1)
        return (-_damped(-_damped(logits))).sigmoid()


def _damped(log_odds: Tensor) -> Tensor:
    """Beyond `SURE` they grow slowly, so that their probabilities don't round to one value."""
    return log_odds.clamp(max=SURE) + (log_odds - SURE).clamp(min=0).log1p()

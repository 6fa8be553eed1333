"""The loss interface."""

from abc import abstractmethod

from torch import Tensor

from harness.interfaces.component import Component
from harness.interfaces.task import Task

LARGE_LOGIT = 20
"""Logits beyond this are compressed. Its probability is within 2e-9 of 1."""


class Loss(Component):
    """A training loss, with the function that turns the logits it trains into probabilities."""

    kind = "loss"

    @abstractmethod
    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        """The unreduced loss, [batch, labels]. The harness masks unknown targets, then averages."""

    def probabilities(self, logits: Tensor, task: Task) -> Tensor:
        """By default, softmax if the classes are exclusive, and sigmoid if they are not."""
        if task.exclusive:
            return (-_compress(logits.amax(dim=1, keepdim=True) - logits)).softmax(dim=1)
        return (-_compress(-_compress(logits))).sigmoid()


def _compress(logits: Tensor) -> Tensor:
    """Grow logarithmically above `LARGE_LOGIT`, so that probabilities don't all round to 1."""
    return logits.clamp(max=LARGE_LOGIT) + (logits - LARGE_LOGIT).clamp(min=0).log1p()

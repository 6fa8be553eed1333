"""Losses that turn down the examples which are already right."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from harness.plugin import Loss, Task
from harness_plugins.losses.cross_entropy import CrossEntropy


class Focal(Loss):
    """Cross-entropy times (1 - p) ** gamma, where p is the probability of the right answer."""

    name = "focal"
    citation = "Lin and others 2017"

    gamma: float = Field(2, ge=1)

    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        p = self.probabilities(logits, task)
        if task.exclusive:
            return CrossEntropy().terms(logits, targets, task) * (1 - p) ** self.gamma
        positive = -functional.logsigmoid(logits) * (1 - p) ** self.gamma
        negative = -functional.logsigmoid(-logits) * p**self.gamma
        return targets * positive + (1 - targets) * negative


class Asymmetric(Loss):
    """Focal for negatives only, and those below `margin` cost nothing."""

    name = "asymmetric"
    citation = "Ridnik and others 2021"
    tasks = ("multi-label",)

    gamma: float = Field(4, ge=1)
    margin: float = Field(0.05, gt=0, lt=1)

    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        shifted = (logits.sigmoid() - self.margin).clamp(min=0)
        negative = -(-shifted).log1p() * shifted**self.gamma
        return -targets * functional.logsigmoid(logits) + (1 - targets) * negative

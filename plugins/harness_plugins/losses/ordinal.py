import torch
from torch import Tensor

from harness.plugin import Loss, Task

LEAST_VARIANCE = 0.05


class Ordinal(Loss):
    """Binary cross-entropy of "above this grade" for each grade, so far misses cost more."""

    name = "ordinal"
    citation = "After Frank and Hall 2001"
    tasks = ("ordinal",)

    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        logs = logits.log_softmax(dim=1)
        up_to = logs.logcumsumexp(dim=1)[:, :-1]  # [batch, grades - 1]
        above = logs.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
        is_up_to = targets.cumsum(dim=1)[:, :-1]
        total = -torch.sum(is_up_to * up_to + (1 - is_up_to) * above, dim=1, keepdim=True)
        return total.expand_as(logits)

    def probabilities(self, logits: Tensor, task: Task) -> Tensor:
        """A bell with the softmax's mean and variance, so the likeliest grade is the nearest."""
        p = super().probabilities(logits, task)
        grades = torch.arange(logits.shape[1], device=logits.device)
        squares = (grades - torch.sum(p * grades, dim=1, keepdim=True)) ** 2
        variance = torch.sum(p * squares, dim=1, keepdim=True) + LEAST_VARIANCE
        return torch.softmax(-squares / (2 * variance), dim=1)

from torch import Tensor
from torch.nn import functional

from harness.plugin import Loss, Task


class CrossEntropy(Loss):
    """Binary for each label of a multi-label task, and categorical otherwise."""

    name = "cross-entropy"

    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        if task.exclusive:  # scaled so that the mean over classes is the usual sum
            return -targets * logits.log_softmax(dim=1) * len(task.labels)
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

"""A loss also says what logits mean."""

from abc import abstractmethod

from torch import Tensor

from harness.interfaces.component import Component
from harness.interfaces.task import Task


class Loss(Component):
    kind = "loss"

    @abstractmethod
    def terms(self, logits: Tensor, targets: Tensor, task: Task) -> Tensor:
        """The loss for each image and label. The harness masks unknown targets, then averages."""

    def probabilities(self, logits: Tensor, task: Task) -> Tensor:
        return logits.softmax(dim=1) if task.exclusive else logits.sigmoid()

"""Making a label that sums up the others, such as "normal" or "any disease", agree with them."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.interfaces.task import Array

AGREEMENT = 0.95
"""A label is a summary if it changes the rate of "any other label" by at least this much."""
EPSILON = 1e-6
SLOPE = 1e-2
"""Within `EPSILON` of 0 or 1, probabilities get this slope: a clamp would lose their order."""


class Reconciler(nn.Module):
    """Adjusts the probability of a summary label, such as "normal", by the others."""

    signs: Tensor
    """1 for a label that means "any of the others", -1 for "none of them", and 0 for the rest."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.register_buffer("signs", torch.zeros(labels))

    def fit(self, targets: Array) -> None:
        """Find the commonest summary label in the training targets, if there is one."""
        known = targets[~np.isnan(targets).any(axis=1)] == 1
        others = known.sum(axis=1, keepdims=True) - known > 0
        for label in np.argsort(-known.sum(axis=0), kind="stable"):
            present, absent = others[known[:, label], label], others[~known[:, label], label]
            if len(present) and len(absent):
                gap = present.mean() - absent.mean()
                if abs(gap) >= AGREEMENT:
                    self.signs[label] = float(np.sign(gap))
                    return

    def forward(self, probabilities: Tensor) -> Tensor:
        """The odds of any finding become the geometric mean of that label's and the others'.

        Each finding keeps its probability given that there is one.
        """
        signs, bounded = self.signs.to(probabilities), probabilities.clamp(EPSILON, 1 - EPSILON)
        p, own = bounded + SLOPE * (probabilities - bounded), signs.abs()
        stated = torch.sum(own * torch.where(signs > 0, p, 1 - p), dim=1, keepdim=True)
        none = torch.sum((1 - own) * torch.log(1 - p), dim=1, keepdim=True).exp()
        yes = torch.sqrt((stated * (1 - none)).clamp(min=EPSILON**2 / 2))
        no = torch.sqrt((1 - stated) * none)
        summary = torch.where(signs > 0, yes, no) / (yes + no)
        rest = (p * yes / (yes + no) / (1 - none).clamp(min=EPSILON / 2)).clamp(max=1)
        return torch.where(own.sum() > 0, torch.where(own > 0, summary, rest), probabilities)

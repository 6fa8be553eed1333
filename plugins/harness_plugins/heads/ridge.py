"""A linear probe in closed form."""

from collections.abc import Callable, Sequence

import torch
from pydantic import Field
from torch import Tensor

from harness.plugin import Features, Head, HeadNetwork, HeadShapes, Range
from harness_plugins.heads.linear import LinearNetwork

PULL = 3.0
"""How strongly a label's slope is drawn towards the common one, in units of one image's loss."""


class Ridge(Head):
    """Ridge regression on the pooled features, solved at once and calibrated by leave-one-out."""

    name = "ridge"
    citation = "Hoerl and Kennard 1970; Rifkin and Lippert 2007"
    reads_maps = False
    any_size = True
    closed_form = True
    space = {"penalty": Range(0.1, 5.0, log=True)}

    penalty: float = Field(0.7, gt=0)
    """For each feature, so that one value suits backbones of any width."""

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return RidgeNetwork(shapes, self.penalty)


class RidgeNetwork(LinearNetwork):
    """A linear layer that can be solved for. Under a backbone that trains, it learns by steps."""

    def __init__(self, shapes: HeadShapes, penalty: float) -> None:
        super().__init__(shapes.features[0].summary, shapes, dropout=0)
        self.penalty, self.ordinal = penalty, shapes.task.kind == "ordinal"

    def solve(
        self, features: Sequence[Features], targets: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Tensor:
        x = features[0].summary.float()  # [images, width], standardised
        y = (targets - targets.nanmean(dim=0)).nan_to_num()  # an unknown label counts as its mean
        if self.ordinal:  # one regression on the grade, which raises the higher grades' logits
            grades = torch.arange(y.shape[1], device=y.device) - (y.shape[1] - 1) / 2
            y = y @ torch.outer(grades, grades)
        weights, left_out = ridge(x, y, self.penalty * x.shape[1])
        spread = left_out.std(dim=0, correction=0)
        spread = (spread.mean() if self.ordinal else spread).clamp(min=1e-6)
        slopes, biases = calibrate(left_out / spread, self.out.bias.detach(), loss)
        with torch.no_grad():
            self.out.weight.copy_((weights / spread * slopes).T)
            self.out.bias.copy_(biases)
        return loss(left_out / spread * slopes + biases)


def ridge(x: Tensor, y: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The weights [width, labels], and each image's prediction from a fit without it."""
    wide = len(x) < x.shape[1]  # then the images' Gram matrix is the smaller one
    gram = x @ x.T if wide else x.T @ x
    ridged = gram + penalty * torch.eye(len(gram), device=x.device)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(ridged))
    if wide:
        dual = inverse @ y
        return x.T @ dual, y - dual / inverse.diagonal()[:, None]
    weights, leverage = inverse @ (x.T @ y), torch.sum(x @ inverse * x, dim=1, keepdim=True)
    return weights, y - (y - x @ weights) / (1 - leverage)


def calibrate(
    scores: Tensor, prior: Tensor, loss: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """A positive slope and a bias for each label, with which the scores become logits."""
    common = prior.new_zeros((), requires_grad=True)
    own, shift = (torch.zeros_like(prior, requires_grad=True) for _ in range(2))
    optimiser = torch.optim.LBFGS([common, own, shift], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        # A loss is a mean over the labels, and each label has parameters of its own.
        fit = len(prior) * loss(scores * (common + own).exp() + prior + shift)
        total = fit + PULL * own.square().sum() + 0.05 * (common.square() + shift.square().sum())
        total.backward()
        return total

    optimiser.step(objective)
    return (common + own).exp().detach(), (prior + shift).detach()

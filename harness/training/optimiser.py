"""Learning rates: for each block, and over time."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from harness.config.recipe import Recipe
from harness.training.network import Network

WARM_UP = 0.1
FIRST_RESTART = 10


def build_optimiser(network: Network) -> torch.optim.Optimizer:
    recipe = network.recipe
    groups = _groups(network.head.parameters(), recipe.learning_rate)
    for blocks in network.blocks:
        top = recipe.backbone_learning_rate or recipe.learning_rate
        for depth, block in enumerate(blocks):
            groups += _groups(block, top * recipe.layer_decay**depth)
    algorithm = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return algorithm(groups, weight_decay=recipe.weight_decay, fused=True)


def _groups(parameters: Iterable[nn.Parameter], rate: float) -> list[dict[str, Any]]:
    """Two parameter groups at this peak rate. Biases and norms' scales get no weight decay."""
    training = [parameter for parameter in parameters if parameter.requires_grad]
    return [
        {"params": [p for p in training if p.ndim > 1], "peak": rate},
        {"params": [p for p in training if p.ndim <= 1], "peak": rate, "weight_decay": 0.0},
    ]


def rate_factor(recipe: Recipe, losses: Sequence[float], epochs: float) -> float:
    """The share of the peak rate, after so many epochs with these validation losses.

    It depends on nothing else, so a resumed run needs no scheduler's state.
    """
    if recipe.schedule == "plateau":
        factor, lowest, waited = 1.0, math.inf, 0
        for loss in losses:
            lowest, waited = (loss, 0) if loss < lowest else (lowest, waited + 1)
            if waited == recipe.plateau_patience:
                factor, waited = factor * recipe.plateau_factor, 0
        return factor
    if recipe.schedule == "restarts":  # each period is twice the last
        epoch, period = int(epochs), FIRST_RESTART
        while epoch >= period:
            epoch, period = epoch - period, period * 2
        return _cosine(epoch / period)
    done = epochs / recipe.epochs
    return done / WARM_UP if done < WARM_UP else _cosine((done - WARM_UP) / (1 - WARM_UP))


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2

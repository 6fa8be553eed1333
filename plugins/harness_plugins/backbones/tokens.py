"""Letting a vision transformer skip patches: those outside the fundus, and others in training."""

import math

import torch
from torch import Tensor
from torch.nn import functional

DARK = 0.06
"""A pixel with no channel above this is border."""


def choose_patches(images: Tensor, patch: int, count: int, at_random: bool) -> Tensor:
    """The indices [batch, count] of the patches to keep.

    The dark border is dropped first, and then the outermost patches, or random ones.
    Every image keeps the same number, so none depends on the others in its batch.
    """
    lit = functional.avg_pool2d((images.amax(dim=1, keepdim=True) > DARK).float(), patch)
    side, inside = images.shape[2] // patch, lit.flatten(1) > 0.25
    if at_random:
        jitter = torch.rand(inside.shape, device=images.device) / 2
        return torch.topk(inside + jitter, count).indices
    places = torch.arange(side**2, device=images.device)
    distance = (2 * (places // side) + 1 - side) ** 2 + (2 * (places % side) + 1 - side) ** 2
    outwards = distance * side**2 + places  # no two are equal, and all are below 2 * side**4
    return torch.topk(inside * (2 * side**4) - outwards, count).indices


def as_map(tokens: Tensor) -> Tensor:
    """From [batch, places, channels] to [batch, channels, side, side]."""
    side = math.isqrt(tokens.shape[1])
    return torch.unflatten(tokens, 1, (side, side)).permute(0, 3, 1, 2)


def as_tokens(grid: Tensor) -> Tensor:
    return grid.permute(0, 2, 3, 1).flatten(1, 2)


def take(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.gather(1, places[:, :, None].expand(-1, -1, tokens.shape[2]))


def put_back(tokens: Tensor, places: Tensor, side: int) -> Tensor:
    """The whole map, with the mean token where a patch was skipped."""
    grid = tokens.mean(dim=1, keepdim=True).expand(-1, side * side, -1)
    return as_map(grid.scatter(1, places[:, :, None].expand_as(tokens), tokens))

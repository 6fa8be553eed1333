"""Building backbones, and choosing which of their blocks train."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import nn

from harness.errors import UserError
from harness.interfaces.backbone import Backbone, BackboneNetwork, Features
from harness.storage.keys import seed_of
from harness.training import hardware


def build_backbone(backbone: Backbone, image_size: int) -> BackboneNetwork:
    hardware.keep_freed_memory()
    # The seed depends on the backbone alone, so that cached features are valid for every run.
    with hardware.seeded(seed_of(backbone.spec())):
        network = backbone.build(image_size).requires_grad_(False).eval()
    try:
        network(torch.zeros(1, 3, image_size, image_size))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{backbone.title} can't take an image_size of {image_size}: {error}"
        ) from None
    network.to(hardware.device(), memory_format=hardware.memory_format())  # type: ignore[call-overload]
    return network


@lru_cache(maxsize=3)
def frozen_backbone(backbone: Backbone, weights_key: str, image_size: int) -> BackboneNetwork:
    """A cached network for inference only. `weights_key` only tells cache entries apart."""
    return build_backbone(backbone, image_size)


def forget_backbones() -> None:
    """Clear the cache of `frozen_backbone`, and release unused memory."""
    frozen_backbone.cache_clear()
    hardware.release_memory()


@torch.no_grad()
def blank_features(networks: Sequence[BackboneNetwork], image_size: int) -> list[Features]:
    """Each network's features of one black image, from which to read their shapes."""
    black = hardware.as_images(torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8))
    with hardware.autocast():
        return [network(black) for network in networks]


def top_blocks(network: BackboneNetwork, share: float) -> list[list[nn.Parameter]]:
    """That fraction of the network's blocks, starting from the output."""
    blocks = network.blocks()[::-1]
    return blocks[: math.ceil(share * len(blocks))]

"""timm's models as networks from images to a map and a summary."""

import math
from typing import Any

import numpy as np
import torch
from timm.models import group_parameters
from torch import Tensor, nn

from harness.interfaces.backbone import BackboneNetwork, Features
from harness.training import hardware
from harness_plugins.backbones.tokens import as_map, as_tokens, choose_patches, put_back, take

MOST_BLOCKS = 14
"""As many as a 12-layer transformer has, so that one layer decay suits every model."""


class TimmNetwork(BackboneNetwork):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.probe = model, nn.Identity()
        self.size_step = None if model.pretrained_cfg["fixed_input_size"] else 32
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1))
        for module in model.modules():
            if getattr(module, "fused_attn", False):
                module.fused_attn = hardware.fused_attention()

    def forward(self, images: Tensor) -> Features:
        found = self.model.forward_features((images - self.mean) / self.std)
        if found.ndim == 3:  # [batch, class and register tokens + patches, channels]
            grid = self.probe(as_map(found[:, -(math.isqrt(found.shape[1]) ** 2) :]))
            return Features(grid, self._summary(found, as_tokens(grid)))
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        grid = self.probe(found.permute(0, 3, 1, 2) if channels_last else found)
        found = grid.permute(0, 2, 3, 1) if channels_last else grid
        return Features(grid, self.model.forward_head(found, pre_logits=True))

    def blocks(self) -> list[list[nn.Parameter]]:
        matcher = self.model.group_matcher(coarse=False)
        layers = list(group_parameters(self.model, matcher, return_values=True).values())
        merged = np.array_split(np.arange(len(layers)), min(len(layers), MOST_BLOCKS))
        return [[parameter for i in block for parameter in layers[i]] for block in merged]

    def cam_layer(self) -> nn.Module:
        return self.probe

    def _summary(self, tokens: Tensor, patches: Tensor) -> Tensor:
        return torch.cat([self.model.forward_head(tokens, pre_logits=True), patches.mean(dim=1)], 1)


class PlainVit(TimmNetwork):
    """It takes any multiple of its patch as a size, and can skip patches."""

    def __init__(self, model: Any, tokens: float) -> None:
        super().__init__(model)
        self.tokens, self.patch = tokens, model.patch_embed.patch_size[0]
        self.drop_tokens = 0
        self.size_step = self.patch if model.dynamic_img_size else None

    def forward(self, images: Tensor) -> Features:
        model, side = self.model, images.shape[2] // self.patch
        dropped = (self.training and self.drop_tokens) or 0
        count = math.ceil(side * side * self.tokens * (1 - dropped))
        places = choose_patches(images, self.patch, count, at_random=dropped > 0)
        z = model._pos_embed(model.patch_embed((images - self.mean) / self.std))
        z = torch.cat([z[:, : -side * side], take(z[:, -side * side :], places)], dim=1)
        for block in (model.norm_pre, *model.blocks[:-1]):
            z = block(z)
        if not self.training and torch.is_grad_enabled():  # the class token has yet to read them
            grid = self.probe(put_back(z[:, -count:], places, side))
            z = torch.cat([z[:, :-count], take(as_tokens(grid), places)], dim=1)
        z = model.norm(model.blocks[-1](z))
        return Features(put_back(z[:, -count:], places, side), self._summary(z, z[:, -count:]))

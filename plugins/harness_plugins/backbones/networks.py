"""timm's models as networks from images to a map and a summary."""

import math
import re
from collections.abc import Collection
from itertools import groupby
from typing import Any

import numpy as np
import torch
from timm.layers.helpers import to_2tuple
from timm.layers.patch_embed import PatchEmbed
from timm.models import VisionTransformer, group_parameters, is_model_in_modules
from torch import Tensor, nn

from harness.plugin import BackboneNetwork, Features, fused_attention
from harness_plugins.backbones.tokens import as_map, as_tokens, choose_patches, put_back, take

MOST_BLOCKS = 14
"""Layers are merged into as many blocks as a 12-layer ViT has, so one layer decay suits all."""


def as_network(model: Any, tokens: float, layers: int) -> BackboneNetwork:
    if type(model) is VisionTransformer and type(model.patch_embed) is PatchEmbed:
        return PlainVit(model, tokens, layers)
    if _is_of(model, "pit", "efficientvim"):
        return InnerMap(model)
    return TimmNetwork(model)


def match_final_norm(model: Any, keys: Collection[str]) -> None:
    """Move a ViT's final norm after its pooling, if the keys have `fc_norm` in place of `norm`.

    Checkpoints that were fine-tuned with MAE's code have that layout.
    """
    moved = "fc_norm.weight" in keys and "norm.weight" not in keys
    if moved and isinstance(getattr(model, "fc_norm", None), nn.Identity):
        model.norm, model.fc_norm, model.global_pool = model.fc_norm, model.norm, "avg"


def _is_of(model: Any, *families: str) -> bool:
    return is_model_in_modules(model.pretrained_cfg["architecture"], families)


def _size_step(model: Any) -> int | None:
    [patch, *_] = to_2tuple(getattr(getattr(model, "patch_embed", None), "patch_size", 32))
    if hasattr(model, "dynamic_img_size"):
        return int(patch) if model.dynamic_img_size else None
    # Halo attention works on blocks of a fixed size.
    if model.pretrained_cfg["fixed_input_size"] or "halo" in model.pretrained_cfg["architecture"]:
        return None
    return int(patch) if 32 % patch else 32


class TimmNetwork(BackboneNetwork):
    """A timm model whose last features are a map, or a sequence of tokens."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.probe = model, nn.Identity()
        self.size_step = _size_step(model)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1))
        for module in model.modules():
            if getattr(module, "fused_attn", False):
                module.fused_attn = fused_attention()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Match the final norm first: a saved model is rebuilt without its original checkpoint."""
        match_final_norm(self.model, {key.removeprefix(f"{prefix}model.") for key in state})
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, images: Tensor) -> Features:
        found = self.model.forward_features((images - self.mean) / self.std)
        last = found[-1] if isinstance(found, list) else found  # CoaT and CrossViT have scales
        if last.ndim == 3:  # [batch, class and register tokens + patches, channels]
            side = math.isqrt(last.shape[1] - getattr(self.model, "num_prefix_tokens", 0))
            grid = self.probe(as_map(last[:, -side * side :]))
            return Features(grid, self._summary(found, as_tokens(grid)))
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        grid = self.probe(found.permute(0, 3, 1, 2) if channels_last else found)
        found = grid.permute(0, 2, 3, 1) if channels_last else grid
        return Features(grid, self.model.forward_head(found, pre_logits=True))

    def blocks(self) -> list[list[nn.Parameter]]:
        if hasattr(self.model, "group_matcher"):
            matcher = self.model.group_matcher(coarse=False)
            layers = list(group_parameters(self.model, matcher, return_values=True).values())
        else:  # by numbered module, in the order in which the model declares them
            named = self.model.named_parameters()
            groups = groupby(named, lambda pair: re.findall(r"\d+(?=\.)", pair[0])[:2])
            layers = [[parameter for _, parameter in group] for _, group in groups]
        merged = np.array_split(np.arange(len(layers)), min(len(layers), MOST_BLOCKS))
        return [[parameter for i in block for parameter in layers[i]] for block in merged]

    def cam_layer(self) -> nn.Module | None:
        return self.probe

    def _summary(self, tokens: Tensor | list[Tensor], patches: Tensor) -> Tensor:
        return torch.cat([self.model.forward_head(tokens, pre_logits=True), patches.mean(dim=1)], 1)


class InnerMap(TimmNetwork):
    """A timm model whose last features hold no patches, so that its map is its last stage's."""

    def forward(self, images: Tensor) -> Features:
        normalised = (images - self.mean) / self.std
        found, [grid] = self.model.forward_intermediates(normalised, indices=1, norm=True)
        return Features(grid, self.model.forward_head(found, pre_logits=True))

    def cam_layer(self) -> nn.Module | None:
        """PiT's last pooling. EfficientViM has no map that all of their output depends on."""
        return self.model.transformers[-1].pool.conv if _is_of(self.model, "pit") else None


class PlainVit(TimmNetwork):
    """A standard ViT. It accepts any multiple of its patch size, and can skip patches."""

    def __init__(self, model: Any, tokens: float, layers: int) -> None:
        super().__init__(model)
        self.tokens, self.patch = tokens, model.patch_embed.patch_size[0]
        self.drop_tokens = 0
        depth = len(model.blocks)
        self.pooled = [max(1, depth - depth * step // 4) for step in range(1, layers)]
        """The blocks before the last, counted from 1, whose output the summary pools."""

    def forward(self, images: Tensor) -> Features:
        model, side = self.model, images.shape[2] // self.patch
        dropped = (self.training and self.drop_tokens) or 0
        count = math.ceil(side * side * self.tokens * (1 - dropped))
        places = choose_patches(images, self.patch, count, at_random=dropped > 0)
        z = model._pos_embed(model.patch_embed((images - self.mean) / self.std))
        z = torch.cat([z[:, : -side * side], take(z[:, -side * side :], places)], dim=1)
        z, earlier = model.norm_pre(z), []
        for number, block in enumerate(model.blocks[:-1], 1):
            z = block(z)
            if number in self.pooled:
                normed = model.norm(z)
                earlier += [normed[:, 0], *torch.std_mean(normed[:, -count:], dim=1)]
        if not self.training and torch.is_grad_enabled():
            # Grad-CAM needs the patches before the last block, where the class token reads them.
            grid = self.probe(put_back(z[:, -count:], places, side))
            z = torch.cat([z[:, :-count], take(as_tokens(grid), places)], dim=1)
        z = model.norm(model.blocks[-1](z))
        patches = z[:, -count:]
        summary = self._summary(z, patches)
        if self.pooled:
            summary = torch.cat([summary, patches.std(dim=1), *earlier], dim=1)
        return Features(put_back(patches, places, side), summary)

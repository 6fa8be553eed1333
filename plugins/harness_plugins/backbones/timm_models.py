import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from pydantic import field_validator
from timm.models import get_pretrained_cfg, group_parameters
from torch import Tensor, nn

from harness.errors import MissingWeightsError
from harness.interfaces.backbone import Backbone, BackboneNetwork, Features
from harness.interfaces.component import Fidelity
from harness.stores.keys import file_key
from harness.terminal import say
from harness.training import hardware

MOST_BLOCKS = 14
"""As many as a 12-layer transformer has, so that one layer decay suits every model."""


class Timm(Backbone):
    """Any timm model, by its timm name, such as `resnet50.a1_in1k`."""

    name = "timm"
    citation = "Wightman 2019, PyTorch Image Models"

    model: str
    pretrained: bool = True

    @field_validator("model")
    @classmethod
    def _known(cls, model: str) -> str:
        if cls.from_alias(model) is None:
            raise ValueError("timm has no such model")
        return model

    @classmethod
    def aliases(cls) -> Iterable[str]:
        return {*timm.list_models(), *timm.list_pretrained()}

    @classmethod
    def from_alias(cls, alias: str) -> dict[str, Any] | None:
        try:
            return {"model": alias} if get_pretrained_cfg(alias) else None
        except RuntimeError:  # a known model with an unknown tag
            return None

    @property
    def title(self) -> str:
        return self.model.partition(".")[0] + ("" if self.pretrained else " (untrained)")

    def at(self, fidelity: Fidelity) -> Self:
        if fidelity != "smoke" or not self.pretrained:
            return self
        tiny = "test_vit" if "vit" in self.model else "test_resnet"
        return self.model_validate({"model": tiny, "pretrained": False})

    def weights_key(self) -> str:
        if not self.pretrained:
            return timm.__version__
        path = _weights(self.model)
        return f"{timm.__version__} {_hash(path, path.stat().st_ctime_ns)}"

    def build(self, image_size: int) -> BackboneNetwork:
        options: dict[str, Any] = {"num_classes": 0}
        if _config(self.model).fixed_input_size:
            options["img_size"] = image_size
        if self.pretrained:
            options["pretrained_cfg_overlay"] = {"file": _weights(self.model), "custom_load": False}
        return TimmNetwork(timm.create_model(self.model, self.pretrained, **options))


class TimmNetwork(BackboneNetwork):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1))
        for module in model.modules():
            if getattr(module, "fused_attn", False):
                module.fused_attn = hardware.fused_attention()

    def forward(self, images: Tensor) -> Features:
        found = self.model.forward_features((images - self.mean) / self.std)
        summary = self.model.forward_head(found, pre_logits=True)
        if found.ndim == 3:  # [batch, class and register tokens + patches, channels]
            side = math.isqrt(found.shape[1])
            patches = found[:, -side * side :]
            summary = torch.cat([summary, patches.mean(dim=1)], dim=1)
            return Features(patches.unflatten(1, (side, side)).permute(0, 3, 1, 2), summary)
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return Features(found.permute(0, 3, 1, 2) if channels_last else found, summary)

    def blocks(self) -> list[list[nn.Parameter]]:
        matcher = self.model.group_matcher(coarse=False)
        layers = list(group_parameters(self.model, matcher, return_values=True).values())
        merged = np.array_split(np.arange(len(layers)), min(len(layers), MOST_BLOCKS))
        return [[parameter for i in block for parameter in layers[i]] for block in merged]


def _config(model: str) -> Any:
    return get_pretrained_cfg(model)


def _weights(model: str) -> Path:
    """The weights file. Once it is cached, the Hub is not asked again."""
    config = _config(model)
    way_out = (
        "Put them in the Hugging Face cache, or name another backbone with "
        f"--substitute {model.partition('.')[0]}=MODEL."
    )
    if not config.hf_hub_id:
        raise MissingWeightsError(f"timm has no weights for {model} on huggingface.co. {way_out}")
    repository, file = config.hf_hub_id, config.hf_hub_filename or "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    say(f"Downloading the weights of {model} from huggingface.co/{repository}")
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the Hub's and its HTTP client's errors share no base
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:120]
        raise MissingWeightsError(
            f"Can't get the weights of {model} ({cause}). {way_out}"
        ) from None


@cache
def _hash(path: Path, changed_at: int) -> str:
    return file_key(path)

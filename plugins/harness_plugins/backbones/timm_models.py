from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Self

import timm
from pydantic import Field, field_validator
from timm.models import get_pretrained_cfg
from timm.models.vision_transformer import VisionTransformer

from harness.errors import MissingWeightsError, UserError
from harness.interfaces.backbone import Backbone, BackboneNetwork
from harness.interfaces.component import Fidelity
from harness.stores.keys import file_key
from harness.stores.weights import hub_file, own_file
from harness_plugins.backbones.checkpoints import load_checkpoint
from harness_plugins.backbones.networks import PlainVit, TimmNetwork


class Timm(Backbone):
    """Any timm model, by its timm name, such as `resnet50.a1_in1k`."""

    name = "timm"
    citation = "Wightman 2019, PyTorch Image Models"
    searched = False
    example = {"model": "test_vit", "pretrained": False, "tokens": 0.8}

    model: str
    pretrained: bool = True
    weights: Path | None = None
    """A checkpoint to start from, in place of timm's weights."""
    tokens: float = Field(1, gt=0, le=1)
    """The share of its patches that a plain ViT sees. A round fundus fills 0.8 of its square."""

    @field_validator("model")
    @classmethod
    def _known(cls, model: str) -> str:
        if cls.from_alias(model) is None:
            raise ValueError("timm has no such model")
        return model

    @field_validator("weights")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().resolve()  # a trial has another working directory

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
        start = (
            f" ({self.weights.name})" if self.weights else " (untrained)" * (not self.pretrained)
        )
        return self.model.partition(".")[0] + start

    def at(self, fidelity: Fidelity) -> Self:
        if fidelity != "smoke" or self.weights or not self.pretrained:
            return self
        tiny = "test_vit" if "vit" in self.model else "test_resnet"
        return self.model_validate({"model": tiny, "pretrained": False})

    def blank(self) -> Self:
        return self.model_copy(update={"pretrained": False, "weights": None})

    def weights_key(self) -> str:
        if not (self.pretrained or self.weights):
            return timm.__version__
        if not (path := own_file(self.weights) if self.weights else _weights(self.model)).is_file():
            raise UserError(f"The weights file {path} doesn't exist.")
        return f"{timm.__version__} {_hash(path, path.stat().st_ctime_ns)}"

    def build(self, image_size: int) -> BackboneNetwork:
        options: dict[str, Any] = {"num_classes": 0}
        if _config(self.model).fixed_input_size:
            options["img_size"] = image_size
            if timm.models.is_model_in_modules(self.model, ["vision_transformer"]):
                options["dynamic_img_size"] = True
        if from_hub := self.pretrained and not self.weights:
            options["pretrained_cfg_overlay"] = {"file": _weights(self.model), "custom_load": False}
        model = timm.create_model(self.model, from_hub, **options)
        if self.weights:
            load_checkpoint(model, own_file(self.weights))
        if type(model) is VisionTransformer:
            return PlainVit(model, self.tokens)
        if self.tokens < 1:
            raise UserError(f"{self.title} is not a plain ViT, so it can't skip tokens.")
        return TimmNetwork(model)


def _config(model: str) -> Any:
    return get_pretrained_cfg(model)


def _weights(model: str) -> Path:
    config = _config(model)
    try:
        if not config.hf_hub_id:
            raise MissingWeightsError(f"timm has no weights for {model} on huggingface.co.")
        return hub_file(config.hf_hub_id, config.hf_hub_filename or "model.safetensors")
    except MissingWeightsError as error:
        raise MissingWeightsError(
            f"{error} Put them in the Hugging Face cache, or name another backbone with "
            f"--substitute {model.partition('.')[0]}=MODEL."
        ) from None


@cache
def _hash(path: Path, changed_at: int) -> str:
    return file_key(path)

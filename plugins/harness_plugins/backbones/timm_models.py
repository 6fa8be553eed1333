import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Self

import timm
from pydantic import Field, JsonValue, field_validator
from timm.models import get_pretrained_cfg, is_model_in_modules

from harness.plugin import (
    Backbone,
    BackboneNetwork,
    Fidelity,
    MissingWeightsError,
    UserError,
    file_key,
    first_few,
    hub_file,
    one_line,
    own_file,
    say,
)
from harness_plugins.backbones import hub
from harness_plugins.backbones.checkpoint_file import Checkpoint
from harness_plugins.backbones.checkpoints import create_with_filter, load_checkpoint
from harness_plugins.backbones.networks import as_network
from harness_plugins.backbones.normalisation import CHOICES, Setting, Values, infer, values_of

NOT_ARCHITECTURE = re.compile("pretrained|path|cache|features_only|^(model_name|device|dtype)$")
"""Arguments of `timm.create_model` that would have it read files or return something else."""
MEMBER_KEY = re.compile(r"backbones\.\d+\.model\..*")
"""This harness saves a timm model under such keys, with its `mean` and `std` beside `model`."""


class Timm(Backbone):
    """Any timm model, by its timm name, such as `resnet50.a1_in1k`."""

    name = "timm"
    citation = "Wightman 2019, PyTorch Image Models"
    searched = False
    example = {"model": "test_vit", "pretrained": False, "tokens": 0.8}

    model: str
    pretrained: bool = True
    weights: Path | str | None = None
    """A checkpoint to start from, in place of timm's weights: a file, or an `hf-hub:` name."""
    normalise: Setting | None = None
    """How the weights' images were normalised. It is needed where that can't be known."""
    arguments: dict[str, JsonValue] = {}
    """Changes to the architecture, for `timm.create_model`."""
    tokens: float = Field(1, gt=0, le=1)
    """The share of its patches that a plain ViT sees. A round fundus fills 0.8 of its square."""

    layers: int = Field(1, ge=1, le=4)
    """How many layers a plain ViT's summary pools: the last, and others a quarter depth apart.

    With several, the patches' standard deviation joins their mean and the class token.
    """

    def __hash__(self) -> int:
        return hash((self.model, self.weights))

    @field_validator("model")
    @classmethod
    def _known(cls, model: str) -> str:
        if model.startswith(hub.PREFIX):
            raise ValueError("timm has no such model; give an hf-hub: name as the backbone's name")
        if cls.from_alias(model) is None:
            raise ValueError("timm has no such model")
        return model

    @field_validator("weights")
    @classmethod
    def _absolute(cls, weights: Path | str | None) -> Path | str | None:
        if weights is None or str(weights).startswith(hub.PREFIX):
            return weights and str(weights)
        return Path(weights).expanduser().resolve()  # a trial has another working directory

    @field_validator("normalise", mode="wrap")
    @classmethod
    def _one_message(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"give {CHOICES}") from None

    @field_validator("arguments")
    @classmethod
    def _architecture_only(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if refused := [key for key in arguments if NOT_ARCHITECTURE.search(key)]:
            raise ValueError(f"{first_few(refused)} is no part of an architecture")
        return arguments

    @classmethod
    def aliases(cls) -> Iterable[str]:
        return {*timm.list_models(), *timm.list_pretrained()}

    @classmethod
    def from_alias(cls, alias: str) -> dict[str, Any] | None:
        if alias.startswith(hub.PREFIX):
            # The architecture is written into the recipe, so that a saved model needs no Hub.
            if "architecture" not in (config := hub.config(alias)):
                raise UserError(
                    f"{alias} has no config.json of timm's. Name its architecture: "
                    f"--set backbone=MODEL --set weights={alias}"
                )
            arguments = config.get("model_args") or {}
            return {"model": config["architecture"], "weights": alias, "arguments": arguments}
        try:
            return {"model": alias} if get_pretrained_cfg(alias) else None
        except RuntimeError:  # a known model with an unknown tag
            return None

    def spec(self) -> dict[str, Any]:
        unset = [key for key in ("normalise", "arguments") if not getattr(self, key)]
        unset += ["layers"] * (self.layers == 1)
        return {key: value for key, value in super().spec().items() if key not in unset}

    @property
    def title(self) -> str:
        start = self.weights.name if isinstance(self.weights, Path) else self.weights
        start = start or "untrained" * (not self.pretrained)
        return self.model.partition(".")[0] + f" ({start})" * bool(start)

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
        if not (path := self._file()).is_file():
            raise UserError(f"The weights file {path} doesn't exist.")
        changed_at = path.stat().st_ctime_ns
        # Inferred now, so that an ambiguous normalisation stops the command before it trains.
        values = self.weights and _normalisation(self.model, self._stated(), path, changed_at)
        return f"{timm.__version__} {_hash(path, changed_at)} {values}"

    def build(self, image_size: int) -> BackboneNetwork:
        options = self._options(image_size)
        try:
            if self.weights:
                return self._from_checkpoint(options)
            if self.pretrained:
                options["pretrained_cfg_overlay"] = {"file": self._file(), "custom_load": False}
            model = timm.create_model(self.model, self.pretrained, **options)
        except (AssertionError, TypeError, ValueError) as error:
            given = self.arguments | {"image_size": image_size}
            raise UserError(
                f"timm can't build {self.title} with {given}. {one_line(error)}"
            ) from None
        return self._network(model, self._stated())

    def _options(self, image_size: int) -> dict[str, Any]:
        options: dict[str, Any] = self.arguments | {"num_classes": 0}
        if _config(self.model).fixed_input_size:
            options["img_size"] = image_size
            # Without this option, DeiT and EVA take any one size, and crop what is left over.
            patch = re.search(r"patch(\d+)", self.model)
            whole_patches = patch and image_size % int(patch[1]) == 0
            families = ["vision_transformer", *(["deit", "eva"] if whole_patches else [])]
            if is_model_in_modules(self.model, families):
                options["dynamic_img_size"] = True
        return options

    def _from_checkpoint(self, options: dict[str, Any]) -> BackboneNetwork:
        checkpoint = Checkpoint.read(path := self._file())
        model, convert = create_with_filter(self.model, options)
        owner = load_checkpoint(model, convert, checkpoint).removesuffix("model.")
        values = _normalisation(self.model, self._stated(), path, path.stat().st_ctime_ns)
        if values is None:
            mean, std = (checkpoint.tensors[owner + key].flatten() for key in ("mean", "std"))
            values = tuple(mean.tolist()), tuple(std.tolist())
        return self._network(model, values)

    def _network(self, model: Any, values: Values | None) -> BackboneNetwork:
        if values:
            model.pretrained_cfg = model.pretrained_cfg | {"mean": values[0], "std": values[1]}
        network = as_network(model, self.tokens, self.layers)
        if self.tokens < 1 and network.drop_tokens is None:
            raise UserError(f"{self.title} is not a plain ViT, so it can't skip tokens.")
        if self.layers > 1 and network.drop_tokens is None:
            raise UserError(f"{self.title} is not a plain ViT, so it can't pool several layers.")
        return network

    def _file(self) -> Path:
        if isinstance(self.weights, str):
            return hub.weights(self.weights)
        return own_file(self.weights) if self.weights else _weights(self.model)

    def _stated(self) -> Values | None:
        """The normalisation that the user, or else the weights' repository, gives."""
        if self.normalise:
            return values_of(self.normalise)
        return hub.normalisation(self.weights) if isinstance(self.weights, str) else None


@cache
def _normalisation(model: str, stated: Values | None, path: Path, changed_at: int) -> Values | None:
    """The stated or inferred normalisation. `changed_at` only invalidates the cache.

    It is None for a member of a saved model, whose file stores one for each backbone.
    """
    if stated:
        return stated
    tensors = (checkpoint := Checkpoint.read(path)).tensors
    owners = {key.partition("model.")[0] for key in tensors if MEMBER_KEY.fullmatch(key)}
    if owners and all({f"{owner}mean", f"{owner}std"} <= tensors.keys() for owner in owners):
        return None
    found = infer(checkpoint, model)
    say(f"Normalising images for {path.name} with {found}. backbone.normalise changes that.")
    return found.values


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

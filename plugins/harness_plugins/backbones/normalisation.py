"""With which mean and standard deviation a checkpoint's images were normalised."""

import re
from typing import Literal, NamedTuple

from pydantic import PositiveFloat
from timm.data import constants
from timm.models import get_arch_pretrained_cfgs, get_pretrained_cfg

from harness.plugin import UserError
from harness_plugins.backbones.checkpoint_file import Checkpoint

Values = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of red, green and blue in 0..1."""
Setting = (
    Literal["imagenet", "half", "clip", "none"]
    | tuple[tuple[float, float, float], tuple[PositiveFloat, PositiveFloat, PositiveFloat]]
)

NAMED: dict[str, Values] = {
    "imagenet": (constants.IMAGENET_DEFAULT_MEAN, constants.IMAGENET_DEFAULT_STD),
    "half": ((0.5,) * 3, (0.5,) * 3),
    "clip": (constants.OPENAI_CLIP_MEAN, constants.OPENAI_CLIP_STD),
    "none": ((0.0,) * 3, (1.0,) * 3),
}
CHOICES = "imagenet, half (0.5 and 0.5), clip, none, or [[R,G,B],[R,G,B]] for mean and deviation"
ASK = f"Say how with --set backbone.normalise=NAME: {CHOICES}."


class Normalisation(NamedTuple):
    """A mean and a standard deviation, with the reason for choosing them."""

    values: Values
    source: str

    def __str__(self) -> str:
        mean, std = (" ".join(f"{value:.3g}" for value in one) for one in self.values)
        return f"mean {mean} and standard deviation {std}, {self.source}"


def values_of(setting: Setting) -> Values:
    return NAMED[setting] if isinstance(setting, str) else setting


def infer(checkpoint: Checkpoint, model: str) -> Normalisation:
    """Infer the normalisation from the checkpoint's keys and timm's configurations.

    Raises UserError if they are ambiguous or disagree.
    """
    architecture, _, tag = model.partition(".")
    configs = [get_pretrained_cfg(model)] if tag else get_arch_pretrained_cfgs(model).values()
    of_tags = {(tuple(config.mean), tuple(config.std)) for config in configs if config}
    if form := _from_layout(checkpoint, architecture):
        if tag and of_tags != {form.values}:
            raise UserError(
                f"{checkpoint.path} seems to need {form}, but {model} is normalised in another "
                f"way. {ASK}"
            )
        return form
    if len(of_tags) != 1:
        raise UserError(
            f"{checkpoint.path} doesn't say how its images were normalised, and timm's weights "
            f"for {architecture} differ in that. {ASK}"
        )
    source = f"as for {model}" if tag else f"as for all of timm's weights for {model}"
    return Normalisation(of_tags.pop(), f"{source}, since the file doesn't say")


def _from_layout(checkpoint: Checkpoint, architecture: str) -> Normalisation | None:
    """The normalisation of DINO, MAE or RETFound, if the checkpoint has that project's layout."""
    tensors, imagenet = checkpoint.tensors, NAMED["imagenet"]
    parts = {part for key in tensors for part in key.split(".")}
    if "cls_token" not in parts:
        return None
    places = tensors.get("pos_embed")
    if "reg_token" in parts and places is not None and places.shape == (1, 784, 384):
        if re.search("green", checkpoint.path.name, re.IGNORECASE):
            return Normalisation(NAMED["half"], "as for RETFound-Green")
        raise UserError(
            f"{checkpoint.path} has the shape of RETFound-Green, which needs `half`, unlike "
            f"other DINOv2 weights. {ASK}"
        )
    dino_parts = {"dino_head", "register_tokens", "storage_tokens"}
    if checkpoint.wrapper == "teacher" or dino_parts & parts:
        return Normalisation(imagenet, "as for DINO")
    # MAE's positions are fixed, with zeros for the class token. Its fine-tuning adds `fc_norm`.
    fixed = places is not None and places.ndim == 3 and places.any() and not places[0, 0].any()
    tuned = checkpoint.wrapper == "model" and "fc_norm" in parts
    if "decoder_embed" in parts or ("vit" in architecture.split("_") and (fixed or tuned)):
        return Normalisation(imagenet, "as for MAE and RETFound")
    return None

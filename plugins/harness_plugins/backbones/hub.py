"""Weights that are named as `hf-hub:OWNER/REPOSITORY`, or as `hf-hub:OWNER/REPOSITORY/FILE`."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.plugin import MissingWeightsError, UserError, hub_file
from harness_plugins.backbones.normalisation import Setting, Values, values_of

PREFIX = "hf-hub:"
NAME = re.compile(rf"{PREFIX}(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)")
TIMM_FILES = ("model.safetensors", "pytorch_model.bin")
"""The weights that timm writes beside a `config.json`."""


def split(name: str) -> tuple[str, str]:
    """The repository and the file."""
    if not (found := NAME.fullmatch(name)):
        raise UserError(f"Write {name!r} as {PREFIX}OWNER/REPOSITORY, with /FILE if it needs one.")
    return found[1], found[2].removeprefix("/") or TIMM_FILES[0]


def weights(name: str) -> Path:
    return hub_file(*split(name))


def config(name: str) -> dict[str, Any]:
    """What timm wrote about these weights, in one table. It is empty for other people's files."""
    repository, file = split(name)
    if file not in TIMM_FILES:
        return {}
    try:
        table = json.loads(hub_file(repository, "config.json").read_bytes())
        return {**table, **table.get("pretrained_cfg", {})}
    except MissingWeightsError as error:
        raise MissingWeightsError(
            f"{error} If it has no config.json, use --set backbone=MODEL --set "
            f"weights={PREFIX}{repository}/FILE --set backbone.normalise=NAME."
        ) from None
    except (ValueError, TypeError, AttributeError):
        raise UserError(f"The config.json of {repository} is damaged.") from None


def normalisation(name: str) -> Values | None:
    if not {"mean", "std"} <= (table := config(name)).keys():
        return None
    try:
        return values_of(TypeAdapter(Setting).validate_python((table["mean"], table["std"])))
    except ValueError:
        raise UserError(f"The config.json of {name} has no mean and std for RGB images.") from None

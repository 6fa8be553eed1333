"""Loading a user's checkpoint into a timm model, without running anything that is in the file."""

import pickle
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from harness.errors import UserError, some

WRAPPERS = ("teacher", "state_dict", "model")
PREFIX = re.compile(r"^(module\.|_orig_mod\.|backbone\.)+")
PRETRAINING_PARTS = ("decoder_", "mask_token", "dino_head.", "ibot_head.")


def load_checkpoint(model: Any, path: Path) -> None:
    """Apart from a classifier and the parts that only pretraining uses, every key must match."""
    state = {PREFIX.sub("", key): value for key, value in _tensors(path).items()}
    wanted = model.state_dict()
    if "pos_embed" in state and "pos_embed" in wanted:  # timm's own filter fits it to the size
        convert = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
        try:
            state = convert(state, model) if convert else state
        except (KeyError, RuntimeError, AssertionError) as error:
            raise UserError(f"{path} doesn't fit this backbone: {error}") from None
    classifiers = model.pretrained_cfg["classifier"]
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    unused = (*PRETRAINING_PARTS, *(f"{name}." for name in classifiers))
    state = {key: v for key, v in state.items() if key in wanted or not key.startswith(unused)}
    faults = {
        "missing": [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in wanted],
        "of another shape": [k for k in state if k in wanted and state[k].shape != wanted[k].shape],
    }
    if found := [f"Keys {fault}: {some(keys, 3)}." for fault, keys in faults.items() if keys]:
        raise UserError(
            f"{path} doesn't fit {model.pretrained_cfg['architecture']}. {' '.join(found)} "
            "Name the checkpoint's architecture with --set backbone=MODEL."
        )
    model.load_state_dict(wanted | state)


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([Namespace]):  # MAE saves its arguments
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError):
        raise UserError(
            f"{path} is damaged, or holds objects that would run code on loading. "
            "Save the state dict alone, best as .safetensors."
        ) from None
    while isinstance(state, dict) and (inner := [key for key in WRAPPERS if key in state]):
        state = state[inner[0]]
    if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
        raise UserError(f"{path} holds no state dict, on its own or under {some(WRAPPERS)}.")
    return state

"""Building a timm model from a checkpoint that other code wrote."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

import timm
from torch import Tensor

from harness.plugin import UserError, first_few, one_line
from harness_plugins.backbones.checkpoint_file import Checkpoint
from harness_plugins.backbones.networks import match_final_norm

State = dict[str, Tensor]
Filter = Callable[[State, Any], State]

PRETRAINING_PARTS = ("decoder_", "mask_token", "dino_head.", "ibot_head.")
CHUNK = re.compile(r"(?<![^.])blocks\.\d+\.(?=\d+\.(norm|attn|ls|mlp))")
"""DINOv2 trains its blocks in chunks: `blocks.1.6.` is block 6."""


def create_with_filter(name: str, options: Mapping[str, Any]) -> tuple[Any, Filter | None]:
    """An untrained model, and timm's function that converts its authors' checkpoints.

    timm hands that function only to its own loader, which lets missing keys pass.
    """
    with patch("timm.models._builder.load_pretrained") as loader:
        model = timm.create_model(name, pretrained=True, **options)
    return model, loader.call_args.kwargs["filter_fn"]


def load_checkpoint(model: Any, convert: Filter | None, checkpoint: Checkpoint) -> str:
    """Load the checkpoint into the model, and return the prefix of the keys that were used.

    Apart from a classifier and the parts that only pretraining uses, every key must match.
    """
    state, names = checkpoint.tensors, model.state_dict()
    if "cls_token" in names and not any(map(CHUNK.search, names)):
        state = {CHUNK.sub("blocks.", key): value for key, value in state.items()}
    prefix = _prefix(state, names)
    state = {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
    match_final_norm(model, state)
    misfit = f"{checkpoint.path} doesn't fit {model.pretrained_cfg['architecture']}."
    advice = "Name the checkpoint's architecture with --set backbone=MODEL."
    if convert and _mismatches(model, state):
        try:
            with redirect_stdout(sys.stderr):  # some filters print
                state = convert(state, model)
        except Exception as error:  # they take the right architecture for granted
            raise UserError(f"{misfit} {one_line(error)}. {advice}") from None
    if faults := _mismatches(model, state):
        raise UserError(f"{misfit} {' '.join(faults)} {advice}")
    model.load_state_dict({key: state.get(key, own) for key, own in model.state_dict().items()})
    return prefix


def _prefix(state: State, wanted: State) -> str:
    """The key prefix of the backbone within a larger network. A tie goes to a teacher network."""
    fitting: Counter[str] = Counter()
    for key, value in state.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if (own := wanted.get(key[start:])) is not None and own.shape == value.shape:
                fitting[key[:start]] += 1
    best = min(fitting, key=lambda one: (-fitting[one], "teacher" not in one, one), default="")
    if fitting[best] > len(wanted) / 2:
        return best
    # The keys are named in another way, or are another architecture's.
    usual = ("backbone.", "backbones.0.model.")
    return next((one for one in usual if any(key.startswith(one) for key in state)), "")


def _mismatches(model: Any, state: State) -> list[str]:
    wanted, classifiers = model.state_dict(), model.pretrained_cfg.get("classifier") or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    unused = (*PRETRAINING_PARTS, *(name.partition(".")[0] + "." for name in classifiers))
    faults = {
        "missing": [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in wanted and not key.startswith(unused)],
        "of another shape": [k for k in state if k in wanted and state[k].shape != wanted[k].shape],
    }
    return [f"Keys {fault}: {first_few(keys, 3)}." for fault, keys in faults.items() if keys]

"""Reading the tensors of a checkpoint file, without running anything that is in it."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from harness.plugin import UserError, first_few

WRAPPERS = ("teacher", "state_dict", "model_state_dict", "model")
"""The keys under which a checkpoint may nest its state dict, the preferred one first."""
WRAPPED_MODULE = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DistributedDataParallel and torch.compile put in keys."""

OBJECTS = (
    *("argparse.Namespace", "types.SimpleNamespace", "numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
    *(f"builtins.{name}" for name in ("dict", "float", "int", "list", "range", "slice")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta")),
    *(
        f"{module}.{pure}{system}Path"
        for module in ("pathlib", "pathlib._local")
        for pure in ("", "Pure")
        for system in ("Posix", "Windows")
    ),
)
MAPPINGS = ("collections.defaultdict", "easydict.EasyDict", "yacs.config.CfgNode")
"""`OBJECTS` and `MAPPINGS` are classes that scripts save beside weights. They load as stubs."""


class Ignored:
    """Takes the place of a pickled object, and discards its contents."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class PlainMapping:
    """Takes the place of a pickled subclass of dict, which torch can't fill."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class Checkpoint(NamedTuple):
    """The state dict in a file."""

    path: Path
    tensors: dict[str, Tensor]
    wrapper: str | None
    """The key under which the state dict was nested, if any."""

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        table, wrapper = _unpickled(path), None
        while inner := [name for name, value in _items(table) if _holds_weights(value)]:
            known = [name for name in WRAPPERS if name in inner]
            if not known and sum(isinstance(v, Tensor) for _, v in _items(table)) > len(table) / 2:
                break
            if not known and len(inner) > 1:
                raise UserError(
                    f"{path} holds several state dicts: {first_few(inner)}. "
                    "Save the one to use alone."
                )
            table = table[wrapper := (known or inner)[0]]
        tensors = {WRAPPED_MODULE.sub("", k): v for k, v in _items(table) if isinstance(v, Tensor)}
        if not tensors:
            raise UserError(f"{path} holds no state dict.")
        return cls(path, tensors, wrapper)


def _items(table: object) -> list[tuple[str, Any]]:
    items = table.items() if isinstance(table, dict) else ()
    return [(key, value) for key, value in items if isinstance(key, str)]


def _holds_weights(table: object) -> bool:
    """Whether a state dict is in here, at any depth. It is known by its dotted tensor names.

    An optimiser's state is keyed by number, and a metric's has no dots.
    """
    return any(
        "." in key if isinstance(value, Tensor) else _holds_weights(value)
        for key, value in _items(table)
    )


def _unpickled(path: Path) -> Any:
    stand_ins: list[Any] = [(Ignored, name) for name in OBJECTS]
    stand_ins += [(PlainMapping, name) for name in MAPPINGS]
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (
        *(pickle.UnpicklingError, SafetensorError, OSError, EOFError),
        *(RuntimeError, LookupError, TypeError, ValueError),
    ) as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise UserError(
            f"{path} is damaged, or holds objects that would run code on loading"
            f"{f' ({named[1]})' if named else ''}. Save the state dict alone, best as .safetensors."
        ) from None

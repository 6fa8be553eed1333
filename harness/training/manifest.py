"""A saved model's folder: a manifest, weights, reference outputs, and evidence for thresholds."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ValidationError, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from harness.errors import UserError, one_line
from harness.interfaces.ensembler import State
from harness.interfaces.task import Array, Task
from harness.results import Row

T = TypeVar("T")

FORMAT = 1
REFERENCE = "reference.safetensors"


class Member(BaseModel):
    """One network of a saved model."""

    recipe: dict[str, Any]
    micro_batch: int
    epochs_run: int


class Manifest(BaseModel):
    """A saved model's `manifest.json`."""

    format: int = FORMAT
    benchmark: str
    result: Row
    task: Task
    members: list[Member]
    ensembler: dict[str, Any] | None
    state: State
    groups: list[int] = []
    """Each member's group. A group's predictions are averaged before the ensembler joins them."""

    @model_validator(mode="after")
    def _one_group_each(self) -> Self:
        """The first release had no groups."""
        self.groups = self.groups or list(range(len(self.members)))
        if len(self.groups) != len(self.members):
            raise ValueError("every member needs a group")
        return self

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / "manifest.json"
        try:
            table = json.loads(path.read_bytes())
            if (found := table["format"]) != FORMAT:
                raise UserError(
                    f"{path} has format {found}, and this release reads format {FORMAT}. "
                    "Upgrade fundus-harness."
                )
            return cls.model_validate(table)
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            why = one_line(error).partition("\n")[0]
            raise UserError(f"{folder} is not a saved model. {why}") from None

    def save(self, folder: Path) -> None:
        (folder / "manifest.json").write_text(self.model_dump_json(indent=1), encoding="utf-8")


def weights_path(folder: Path, member: int) -> Path:
    return folder / f"member-{member}.safetensors"


def load_reference(folder: Path) -> dict[str, Array] | None:
    """The components' outputs when the model was saved, or None for a first-release model."""
    return _load_arrays(folder / REFERENCE, dict)


def _load_arrays(path: Path, container: Callable[..., T]) -> T | None:
    """A safetensors file's arrays, passed by name to `container`. None if there is no file."""
    if not path.exists():
        return None
    try:
        return container(**load_file(path))
    except (OSError, SafetensorError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def save_reference(folder: Path, arrays: dict[str, Array]) -> None:
    save_file(arrays, folder / REFERENCE)


class Evidence(NamedTuple):
    """A model's targets, probabilities and groups on one part. It holds no image ids."""

    targets: Array
    probabilities: Array
    groups: Array

    @classmethod
    def load(cls, folder: Path, part: str) -> Self | None:
        """Read it from a saved model's folder. Returns None if that part was left unscored."""
        return _load_arrays(folder / f"{part}.safetensors", cls)

    def save(self, folder: Path, part: str) -> None:
        arrays = {name: array.copy(order="C") for name, array in self._asdict().items()}
        save_file(arrays, folder / f"{part}.safetensors")

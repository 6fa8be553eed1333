"""Trained weights, their predictions and checkpoints, so that no recipe is trained twice."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from safetensors.torch import load_file, save_file
from torch import Tensor

from harness.config.recipe import Recipe
from harness.errors import UserError
from harness.interfaces.task import Array
from harness.storage.files import Files
from harness.storage.keys import key_of

Curves = list[dict[str, float | None]]
"""Losses and the validation score, one entry for each epoch."""


class Fit(BaseModel):
    """The record of one trained network. It is kept even after its weights are discarded."""

    id: str
    recipe: Recipe
    seed: int
    curves: Curves
    seconds: float
    micro_batch: int
    size: int = 0
    """The size of the weights' file, in bytes."""

    @property
    def stamp(self) -> str:
        """The key of its weights and predictions.

        It includes the curves, since training the same recipe again on a GPU gives other weights.
        """
        return key_of(self.id, self.curves)


@dataclass(frozen=True)
class FitStore:
    """The trained networks of a work directory: their records, weights and predictions."""

    files: Files

    def find(self, id: str) -> Fit | None:
        try:
            with self.files.reading(f"records/{id}.json") as path:
                return Fit.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def get(self, id: str) -> Fit:
        if (fit := self.find(id)) is None:
            raise UserError(
                "A model that this search trained is gone from fits/ in the work directory. "
                "Restore it, or delete studies/ there to search afresh."
            )
        return fit

    def save(self, fit: Fit, weights: dict[str, Tensor]) -> None:
        with self.files.writing(_weights(fit)) as path:
            save_file(weights, path)
            fit.size = path.stat().st_size
        with self.files.writing(f"records/{fit.id}.json") as path:
            path.write_text(fit.model_dump_json(), encoding="utf-8")

    def has_weights(self, fit: Fit) -> bool:
        return self.files.size(_weights(fit)) == fit.size

    def weights(self, fit: Fit) -> dict[str, Tensor]:
        """The tensors that training can change. A backbone's frozen parameters are not stored."""
        with self.files.reading(_weights(fit)) as path:
            return load_file(path)

    def discard_weights(self, id: str) -> None:
        if fit := self.find(id):
            self.files.remove(_weights(fit))

    def predictions(self, key: str, compute: Callable[[], Array]) -> Array:
        name = f"predictions/{key}.npy"
        try:
            with self.files.reading(name) as path:
                return np.asarray(np.load(path))
        except (FileNotFoundError, ValueError, EOFError):
            pass
        predictions = compute()
        with self.files.writing(name) as path:
            np.save(path, predictions)
        return predictions

    def checkpoint(self, id: str) -> "Checkpoint":
        return Checkpoint(self.files, f"checkpoints/{id}.pt")


def _weights(fit: Fit) -> str:
    return f"weights/{fit.stamp}.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """The file from which an unfinished training resumes."""

    files: Files
    name: str

    def load(self) -> Any:
        """The saved state, or None if the file is missing or damaged."""
        with self.files.reading(self.name) as path:
            try:
                return torch.load(path, map_location="cpu", weights_only=True)
            except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
                return None

    def save(self, state: dict[str, Any]) -> None:
        with self.files.writing(self.name) as path, path.open("wb") as file:
            torch.save(state, file)

    def remove(self) -> None:
        self.files.remove(self.name)

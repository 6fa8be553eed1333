"""Trained weights and their predictions, so that no recipe is trained twice."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from harness.config.recipe import Recipe
from harness.interfaces.task import Array
from harness.stores.files import atomic
from harness.workspace import Workspace

Curves = list[dict[str, float | None]]
"""Losses and the validation score, one entry for each epoch."""


class Fit(BaseModel):
    """The record of one trained network."""

    id: str
    recipe: Recipe
    seed: int
    curves: Curves
    seconds: float


class FitStore:
    def __init__(self, workspace: Workspace) -> None:
        self._fits, self._predictions = workspace.cache("fits"), workspace.cache("predictions")

    def find(self, id: str) -> Fit | None:
        try:
            with safe_open(self._path(id), "pt") as file:
                return Fit.model_validate_json(file.metadata()["fit"])
        except (FileNotFoundError, SafetensorError):
            return None

    def save(self, fit: Fit, weights: dict[str, Tensor]) -> None:
        with atomic(self._path(fit.id)) as path:
            save_file(weights, path, {"fit": fit.model_dump_json()})

    def weights(self, fit: Fit) -> dict[str, Tensor]:
        """What training changed. The rest of a backbone is as it was built."""
        return load_file(self._path(fit.id))

    def predictions(self, key: str, compute: Callable[[], Array]) -> Array:
        path = self._predictions / f"{key}.npy"
        try:
            return np.asarray(np.load(path))
        except (FileNotFoundError, ValueError, EOFError):
            predictions = compute()
        with atomic(path) as scratch:
            np.save(scratch, predictions)
        return predictions

    def _path(self, id: str) -> Path:
        return self._fits / f"{id}.safetensors"

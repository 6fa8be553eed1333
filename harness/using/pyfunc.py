"""What `mlflow.pyfunc.load_model` calls to open an exported folder."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import Model

from harness.errors import UserError
from harness.inference.predict import predict
from harness.inference.saved import SavedModel
from harness.inference.thresholds import Rule
from harness.plugin_files import module_name
from harness.registry import registry


class PyfuncModel:
    """An exported model, as MLflow's `pyfunc` interface expects it."""

    def __init__(self, folder: Path) -> None:
        self.model = SavedModel(folder)
        _ = self.model.members  # so that a server with changed code fails as it starts

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """A row for each image path, given as a list or as a table of one column."""
        paths = [Path(path) for path in np.ravel(model_input)]
        found = predict(self.model, paths, Rule.parse("f1"))
        if found.unreadable:  # a caller would pair the remaining rows with the wrong images
            raise UserError("\n".join(found.unreadable.values()))
        if any(path.is_dir() for path in paths):
            return found.table
        place = {path: row for row, path in enumerate(dict.fromkeys(paths))}
        return found.table.iloc[[place[path] for path in paths]]


def _load_pyfunc(path: str) -> PyfuncModel:
    for name in (Model.load(path).metadata or {})["plugins"]:
        if module_name(file := Path(path, "code", name)) not in sys.modules:
            registry().load_file(file)
    return PyfuncModel(Path(path))

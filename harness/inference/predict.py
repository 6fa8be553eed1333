"""Probabilities and decisions for new images."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.folders import files_under, is_image
from harness.errors import UserError
from harness.evaluation.columns import DECISION, IMAGE_PATH, LIKELIEST
from harness.evaluation.predictions import predictions_table
from harness.inference.saved import SavedModel
from harness.inference.thresholds import Rule, Threshold, fit_thresholds, questions
from harness.reporting.rescoring import rescored
from harness.terminal import say
from harness.training.manifest import Evidence


@dataclass(frozen=True)
class Predictions:
    """A table with a row for each image, the thresholds used, and the unreadable files."""

    table: pd.DataFrame
    """By id: each label's probability, each decision as 1 or 0, and the image's path."""
    thresholds: list[Threshold]
    unreadable: dict[Path, str]

    def as_json(self) -> str:
        document = {
            "rows": self.table.reset_index().to_dict("records"),
            "thresholds": [threshold.model_dump() for threshold in self.thresholds],
            "unreadable": {str(path): why for path, why in self.unreadable.items()},
        }
        return json.dumps(document, indent=1)


def thresholds_of(model: SavedModel, rule: Rule) -> list[Threshold]:
    """Fit the model's thresholds on its stored validation predictions."""
    if not (validation := Evidence.load(model.folder, "validation")):
        raise UserError(f"{model.folder} lacks validation.safetensors.")
    return fit_thresholds(model.task, rule, validation, Evidence.load(model.folder, "test"))


def predict(model: SavedModel, given: Sequence[Path], rule: Rule) -> Predictions:
    thresholds, paths = thresholds_of(model, rule), _files(given)
    if model.manifest.result.protocol == "published":
        say("This model was trained under the published protocol, so its test rates are inflated.")
    for warning in rescored(model.manifest.result, model.folder, None).warnings:
        say(f"Warning from this model's scoring: {warning}.")
    probabilities, unreadable = model.predict(paths)
    stems = Counter(path.stem for path in paths)
    paths = [path for path in paths if path not in unreadable]
    ids = [path.stem if stems[path.stem] == 1 else path.as_posix() for path in paths]
    table, answers = predictions_table(ids, model.task, probabilities), {}
    if model.task.exclusive:
        answers[LIKELIEST] = np.array(model.task.labels)[probabilities.argmax(axis=1)]
    asked = questions(model.task, probabilities)
    for one in thresholds:
        answers[DECISION + one.question] = (asked[one.question] >= one.threshold).astype(int)
    answers[IMAGE_PATH] = np.array([str(path) for path in paths], dtype=object)
    table = pd.concat([table, pd.DataFrame(answers, table.index)], axis=1)
    return Predictions(table, thresholds, unreadable)


def _files(given: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in given:
        if not path.is_dir():
            files.append(path)
        elif found := list(filter(is_image, files_under(path))):
            files += found
        else:
            raise UserError(f"There is no image in {path}.")
    return list(dict.fromkeys(files))

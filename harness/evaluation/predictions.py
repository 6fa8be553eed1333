"""The predictions file: an `id` column, then one probability column for each label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.tables import read_table
from harness.errors import UserError, some
from harness.interfaces.task import Array, Task
from harness.stores.files import atomic


def write_predictions(path: Path, ids: Sequence[str], task: Task, probabilities: Array) -> None:
    table = pd.DataFrame(probabilities.astype(np.float64), list(ids), list(task.labels))
    with atomic(path) as scratch:
        table.to_csv(scratch, index_label="id")


def read_predictions(path: Path, ids: Sequence[str], task: Task) -> Array:
    """The probabilities for exactly these ids, in their order."""
    table = read_table(path, ["id", *task.labels])
    given = table["id"]
    for problem, culprits in (
        ("repeats", given[given.duplicated()].tolist()),
        ("lacks", sorted(set(ids) - set(given))),
        ("has ids that are not in the test part:", sorted(set(given) - set(ids))),
    ):
        if culprits:
            raise UserError(
                f"{path} needs one row for each test image, but {problem} {some(culprits)}."
            )
    cells = table[list(task.labels)]
    # No probability has a thousands separator, so a comma can only be a decimal mark.
    values = np.vectorize(_number, otypes=[float])(cells.replace(",", ".", regex=True))
    for row, column in np.argwhere(~((values >= 0) & (values <= 1))):
        raise UserError(
            f"{path}, line {cells.index[row]}, column {task.labels[column]}: "
            f"{cells.iat[row, column]!r} is not a probability from 0 to 1."
        )
    return np.asarray(values[pd.Index(given).get_indexer(pd.Index(ids))])


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan

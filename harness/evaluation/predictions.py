"""The predictions file: an `id` column, then one probability column for each label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.tables import read_table
from harness.errors import UserError, some
from harness.evaluation.cells import as_text, from_text
from harness.interfaces.task import Array, Task
from harness.stores.files import atomic


def predictions_table(ids: Sequence[str], task: Task, probabilities: Array) -> pd.DataFrame:
    index = pd.Index(list(ids), name="id", dtype=str)
    return pd.DataFrame(probabilities.astype(np.float64), index, list(task.labels))


def as_csv(table: pd.DataFrame) -> str:
    texts = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return texts.rename(index=as_text, columns=as_text).to_csv(lineterminator="\n")


def write_predictions(path: Path, ids: Sequence[str], task: Task, probabilities: Array) -> None:
    with atomic(path) as scratch:
        scratch.write_text(as_csv(predictions_table(ids, task, probabilities)), encoding="utf-8")


def read_predictions(path: Path, ids: Sequence[str], task: Task) -> Array:
    """The probabilities for exactly these ids, in their order."""
    escaped = {as_text(label): label for label in task.labels if as_text(label) != label}
    ours = escaped and escaped.keys() <= set(read_table(path, ["id"]).columns)
    table = read_table(path, ["id", *(map(as_text, task.labels) if ours else task.labels)])
    table = table.rename(columns=escaped if ours else {})
    given = table["id"].map(from_text)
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

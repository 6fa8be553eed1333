"""The predictions file: an `id` column, one probability column for each label, then any others."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.tables import read_table
from harness.errors import UserError, first_few
from harness.evaluation.cells import as_text, from_text
from harness.evaluation.columns import ID, find_columns, probability_columns
from harness.interfaces.task import Array, Task
from harness.storage.files import atomic


def predictions_table(ids: Sequence[str], task: Task, probabilities: Array) -> pd.DataFrame:
    index = pd.Index(list(ids), name=ID, dtype=str)
    return pd.DataFrame(probabilities.astype(np.float64), index, probability_columns(task.labels))


def as_csv(table: pd.DataFrame) -> str:
    texts = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return texts.rename(index=as_text, columns=as_text).to_csv(lineterminator="\n")


def write_predictions(path: Path, ids: Sequence[str], task: Task, probabilities: Array) -> None:
    with atomic(path) as scratch:
        scratch.write_text(as_csv(predictions_table(ids, task, probabilities)), encoding="utf-8")


def read_predictions(path: Path, ids: Sequence[str], task: Task) -> Array:
    """The probabilities for exactly these ids, in their order."""
    table = read_table(path, [ID, *task.labels], as_written=True)
    id_place, *places = find_columns(list(table.columns), task.labels, path)
    given = table.iloc[:, id_place].map(from_text)
    for line in given.index[given == ""]:
        raise UserError(f"{path}, line {line}: the id is empty.")
    for problem, culprits in (
        ("repeats", given[given.duplicated()].tolist()),
        ("lacks", sorted(set(ids) - set(given))),
        ("has ids that are not in the test part:", sorted(set(given) - set(ids))),
    ):
        if culprits:
            raise UserError(
                f"{path} needs one row for each test image, but {problem} {first_few(culprits)}."
            )
    cells = table.iloc[:, places]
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

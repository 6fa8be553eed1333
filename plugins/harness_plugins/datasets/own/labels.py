"""Builds and combines *marks*: a table with a column of 1, 0 or NaN (unknown) for each label."""

import numpy as np
import pandas as pd

from harness.plugin import UserError, comparable, is_unknown, spellings
from harness_plugins.datasets.own.cells import Cells, Values, mistake

MOST_NAMES = 1000


def from_names(cells: Cells, separator: str | None, unknown: Values) -> pd.DataFrame:
    """Marks from a column that holds a name, or a list of names. `unknown` means "not graded"."""
    declared = set(map(comparable, unknown))
    names: dict[str, list[str]] = {}
    for cell in cells.unique():
        listed = [name.strip() for name in cell.split(separator)] if separator else [cell]
        listed = [name for name in listed if name]
        if not any(is_unknown(name) or comparable(name) in declared for name in [cell, *listed]):
            names[cell] = listed
    spelled = spellings(name for listed in names.values() for name in listed)
    if len(spelled) > MOST_NAMES:
        problem = f"is one of {len(spelled)} different labels; the limit is {MOST_NAMES}."
        raise mistake(cells, next(iter(names)), f"{problem} Is this the column of labels?")
    position = {name: index for index, name in enumerate(spelled)}
    marks = np.full((len(cells), len(spelled)), np.nan)
    for row, cell in enumerate(cells):
        if names.get(cell):
            marks[row] = 0
            marks[row, [position[comparable(name)] for name in names[cell]]] = 1
    return pd.DataFrame(marks, cells.index, pd.Index(list(spelled.values()), name=cells.name))


def merged(marks: pd.DataFrame) -> "pd.Series[float]":
    """1 where any of the columns is 1, and 0 only where all are known to be 0."""
    return marks.max(axis=1, skipna=False).mask((marks == 1).any(axis=1), 1.0)


def one_class_each(marks: pd.DataFrame) -> pd.DataFrame:
    """One-hot rows. A row in which nothing is marked and something is unknown has no class."""
    count = marks.sum(axis=1)
    for place in marks.index[(count > 1) | ((count == 0) & marks.notna().all(axis=1))]:
        raise UserError(
            f"{place}: an image has one class, but this row marks {count.loc[[place]].max():.0f}."
            ' Correct it, or set task = "multi-label".'
        )
    return marks.fillna(0.0).mul(count.where(count == 1), axis=0)

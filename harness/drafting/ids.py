"""Infers which column names the images."""

from itertools import product
from typing import Any

import pandas as pd

from harness.data.folders import ImageIndex
from harness.data.tables import folded_name
from harness.drafting import names
from harness.drafting.draft import question
from harness.drafting.labels import column_named
from harness.errors import UserError

SAMPLE = 300
"""About how many cells of a column are looked up among the images."""
EYE_FILES = ("{id}_{eye}", "{id}-{eye}", "{id} {eye}", "{id}{eye}")
"""How an image may be named, where a row's id is the patient's."""


def find_ids(table: pd.DataFrame, index: ImageIndex, asked: str | None) -> dict[str, Any] | None:
    """The parameters `id`, `eyes` and `file`, or None if no column names images."""
    pairs = {
        shape: (eyes, columns)
        for eyes in names.EYES
        for shape, columns in names.per_eye(list(table.columns), eyes).items()
    }
    for shape, (eyes, _) in pairs.items():
        if asked and folded_name(shape) == folded_name(asked):
            return {"id": shape, "eyes": list(eyes)}
    columns = [column_named(table, asked)] if asked else list(table.columns)
    found = {column: _images(table[column], index, "{id}") for column in columns}
    for shape, (eyes, sides) in pairs.items():
        if not asked and all(found[side] for side in sides):
            return {"id": shape, "eyes": list(eyes)}
    if most := max(map(len, found.values())):
        # Columns that name the same images, such as a name and a path, are one choice.
        close = {tuple(found[c]): c for c in reversed(columns) if len(found[c]) >= 0.9 * most}
        best = sorted(close.values(), key=columns.index)
        if len(best) > 1:
            raise question("Which column names the images?", "--id", best)
        return {"id": best[0]}
    for column, eyes, file in product(columns, names.EYES, EYE_FILES):
        if all(_images(table[column], index, file.replace("{eye}", eye)) for eye in eyes):
            return {"id": column, "eyes": list(eyes), "file": file}
    return None


def by_eye(table: pd.DataFrame, eyes: tuple[str, str]) -> pd.DataFrame:
    """A row for each eye, in which a pair of columns is one column with `{eye}` in its name."""
    pairs = names.per_eye(list(table.columns), eyes)
    sides = [
        table.drop(columns=[pair[1 - side] for pair in pairs.values()]).rename(
            columns={pair[side]: shape for shape, pair in pairs.items()}
        )
        for side in (0, 1)
    ]
    return pd.concat(sides, ignore_index=True)


def _images(cells: "pd.Series[str]", index: ImageIndex, file: str) -> list[object]:
    """The images that a sample of the cells names. Cells that mostly repeat are not ids."""
    filled = cells[cells != ""]
    if filled.nunique() <= max(len(filled) / 2, len(cells) / 10):
        return []
    images: list[object] = []
    for id in filled.iloc[:: len(filled) // SAMPLE + 1] if len(index.paths) > SAMPLE else filled:
        try:
            images.append(index.find(file.replace("{id}", id)))
        except UserError:  # several files; reading the draft says so, if it still holds then
            images.append(id)
    return list(filter(None, images))

"""Images whose labels are in a table."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import model_validator

from harness.plugin import (
    Example,
    ImageIndex,
    Listing,
    UserError,
    comparable,
    flags,
    folded_name,
    is_unknown,
    read_table,
    say,
)
from harness_plugins.datasets.own.cells import Cells, Condition, Values, meets, unified
from harness_plugins.datasets.own.described import ByPart, Described, with_test_part
from harness_plugins.datasets.own.split import Split

EYE = "{eye}"
# Columns that we add. A header never starts with a space.
FILE, ID, LINE, PART, PATH, PATIENT, TABLE = OURS = [
    f" {name}" for name in ("file", "id", "line", "part", "path", "patient", "table")
]


class Table(Described):
    """Your own images, with their labels in a CSV, TSV or xlsx table."""

    name = "table"
    table: ByPart
    sheet: str | None = None
    id: str
    file: str = "{id}"
    """The name of a row's image, made from `{id}` and `{eye}`."""
    eyes: Values = ()
    """For one row per patient: the words that `{eye}` stands for in column names and `file`."""
    label: str | None = None
    """A column of names or grades, or with `separator` of lists."""
    separator: str | None = None
    labels: Values = ()
    """Columns of 1 and 0."""
    keep: dict[str, Condition] = {}
    drop: dict[str, Condition] = {}
    patient: str | None = None
    source: str | None = None
    split: Split | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        broken = {
            "give either `label` or `labels`": bool(self.label) == bool(self.labels),
            "`labels` names a column twice": len(set(map(folded_name, self.labels)))
            < len(self.labels),
            "`separator` goes with `label`": self.separator and not self.label,
            "give `patient` or `patient_pattern`, not both": self.patient and self.patient_pattern,
            "`table` names no file": not self.table,
            "a table for each part needs no `split`": self.split and isinstance(self.table, dict),
            "`file` must hold {id}": "{id}" not in self.file,
            "`eyes` and an {eye} in `id` or `file` go together": (
                bool(self.eyes) != (EYE in self.id + self.file)
            ),
        }
        for rule in filter(broken.get, broken):
            raise ValueError(rule)
        return self

    def read(self, folder: Path) -> Listing:
        rows, unlisted = self._located(folder)
        rows = self._kept(rows)
        _check_ids(rows, self.id)
        marks = self.marks(rows[self.label], self.separator) if self.label else self._flags(rows)
        task, targets = self.targets(marks, ordered=bool(self.labels))
        rows[PATIENT] = self._patients(rows)
        if self.source:
            rows[self.source] = unified(rows[self.source])
        if self.split:
            rows[PART] = self.split.parts(rows[self.split.column])
        used = {*OURS, self.id, self.label, *self.labels}
        records: list[dict[Any, Any]] = rows.to_dict("records")
        examples = [
            Example(
                id=row[ID],
                path=Path(row[PATH]) if row[PATH] else None,
                targets=tuple(row_targets),
                part=row[PART] or None,
                patient=row[PATIENT] or None,
                source=row[self.source] if self.source else "",
                metadata={name: cell for name, cell in row.items() if name not in used},
            )
            for row, row_targets in zip(records, targets.values.tolist(), strict=True)
        ]
        return Listing(task, with_test_part(examples), unlisted)

    def _located(self, folder: Path) -> tuple[pd.DataFrame, list[Path]]:
        """A row for each image, from every table, and the images that no row names."""
        tables: dict[Any, str] = self.table if isinstance(self.table, dict) else {None: self.table}
        indexes: dict[Path, ImageIndex] = {}
        pieces = []
        for part, name in tables.items():
            images = self.image_folder(folder, part)
            index = indexes[images] = indexes.get(images) or ImageIndex(images)
            rows = self._by_image(folder / name)
            rows[PATH] = [str(index.find(file) or "") if file else "" for file in rows[FILE]]
            # Parts that have a folder each often number their images from 1 again.
            rows[ID] = rows[FILE] if isinstance(self.images, str) else f"{part}/" + rows[FILE]
            rows[PART], rows[TABLE], rows[LINE] = part or "", str(folder / name), rows.index
            pieces.append(rows.set_axis([f"{folder / name}, line {line}" for line in rows.index]))
        unlisted = [path for index in indexes.values() for path in index.unused()]
        return pd.concat(pieces).fillna(""), unlisted

    def _by_image(self, path: Path) -> pd.DataFrame:
        """The table, with a row for each eye if it has one for each patient."""
        labels = [self.label] if self.label else list(self.labels)
        others = [self.patient, self.source, self.split and self.split.column]
        wanted = [name for name in [self.id, *labels, *others, *self.keep, *self.drop] if name]
        eyes = self.eyes or ("",)
        spelled = {(name, eye): name.replace(EYE, eye) for name in wanted for eye in eyes}
        table = read_table(path, list(spelled.values()), self.sheet)
        if table.empty:
            raise UserError(f"The table {path} has no rows under its header.")
        column_of = {folded_name(column): column for column in table.columns}
        shared = table.drop(columns=[column_of[folded_name(name)] for name in spelled.values()])
        pieces = []
        for eye in eyes:
            own = {name: table[column_of[folded_name(spelled[name, eye])]] for name in wanted}
            rows = pd.concat([shared, pd.DataFrame(own)], axis=1)
            before, _, after = self.file.replace(EYE, eye).partition("{id}")
            rows[FILE] = [id and before + id + after for id in rows[self.id]]
            if self.eyes:  # an eye without a file name was not photographed
                rows = rows.assign(eye=eye)[(rows[FILE] != "") | (EYE not in self.id)]
            pieces.append(rows)
        rows = pd.concat(pieces).sort_index(kind="stable")
        first_image = rows.groupby(level=0)[FILE].transform("first")
        return rows.assign(**{PATIENT: first_image if self.eyes else ""})

    def _kept(self, rows: pd.DataFrame) -> pd.DataFrame:
        rules = [meets(rows[column], values) for column, values in self.keep.items()]
        rules += [~meets(rows[column], values) for column, values in self.drop.items()]
        kept = rows[pd.concat(rules, axis=1).all(axis=1)] if rules else rows
        if kept.empty:
            raise UserError("`keep` and `drop` leave no row of the table.")
        return kept

    def _flags(self, rows: pd.DataFrame) -> pd.DataFrame:
        declared = set(map(comparable, self.unknown))
        pieces = []
        for _, table in rows.groupby(TABLE, sort=False):
            cells = table[list(self.labels)].set_axis(table[LINE])
            if declared:
                cells = cells.map(lambda cell: "" if comparable(cell) in declared else cell)
            values = flags(cells, self.labels, table[TABLE].iloc[0])
            pieces.append(pd.DataFrame(values, table.index))
        names = [" ".join(name.replace(EYE, "").split()).strip(" _-.") for name in self.labels]
        return pd.concat(pieces).set_axis(names, axis=1)

    def _patients(self, rows: pd.DataFrame) -> Cells:
        """Each row's patient, or "" if it has none."""
        patients = rows[PATIENT]
        if self.patient:
            absent = rows[self.patient].map(is_unknown)
            if (alone := absent & (patients == "")).any():
                say(
                    f"{alone.sum()} rows name no patient (the first: {alone.idxmax()})."
                    " Each counts as a patient of its own."
                )
            patients = rows[self.patient].mask(absent, patients)
        elif self.patient_pattern:
            patients = rows[FILE].map(self.patient_in)
        return unified(patients)


def _check_ids(rows: pd.DataFrame, column: str) -> None:
    first_place: dict[object, str] = {}
    for place, file, id, path in zip(rows.index, rows[FILE], rows[ID], rows[PATH], strict=True):
        if not file:
            raise UserError(
                f"{place}: column {column!r} is empty. Name the image, or delete the row."
            )
        if (image := path or id) in first_place:
            raise UserError(
                f"The image {file!r} has two rows: {first_place[image]} and {place}."
                " Keep one, or choose between them with `keep` or `drop`."
            )
        first_place[image] = place

"""Drafts the dataset of a folder that has its labels in one table, or in one for each part."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from harness.config.benchmark import DEFAULTS
from harness.data.folders import ImageIndex
from harness.data.tables import SUFFIXES, folded_name, read_table
from harness.data.words import PARTS, part_named, says, words_in
from harness.drafting import names
from harness.drafting.classes import distinct
from harness.drafting.draft import Draft, DraftOptions, listed, question
from harness.drafting.ids import by_eye, find_ids
from harness.drafting.labels import column_named, describe_labels
from harness.errors import UserError, first_few
from harness.interfaces.dataset import Part


class NoTableError(UserError):
    """The error for when no table names the images. Its message has a line for each one tried."""


def draft_table(folder: Path, files: Sequence[Path], options: DraftOptions) -> Draft:
    index = ImageIndex(folder / options.images) if options.images else ImageIndex(folder, files)
    draft = Draft({"name": DEFAULTS["init"]["labels_in_table"]})
    tables, ids = _tables(draft, folder, files, index, options)
    _describe_files(draft, folder, list(tables), index, options)
    first, *others = tables.values()
    spelled = {folded_name(column): column for column in first.columns}
    renamed = [table.rename(columns=lambda c: spelled.get(folded_name(c), c)) for table in others]
    table = pd.concat([first, *renamed], join="inner", ignore_index=True)
    draft.dataset |= ids
    if eyes := ids.get("eyes"):
        table = by_eye(table, tuple(eyes))
    free = [column for column in table.columns if column != ids["id"]]
    grouping = _patient(table, free, ids, options)
    split = _split(table, free, options) if len(tables) == 1 or options.split else None
    sites = [c for c in free if says(c, names.SITE) and 1 < len(distinct(table[c])) <= 50]
    taken = [grouping.get("patient"), split and split["column"]]
    describe_labels(draft, table, [column for column in free if column not in taken], options)
    draft.dataset |= grouping
    labels = draft.label_columns
    if len(sites) == 1 and sites[0] not in labels:
        draft.dataset["source"] = sites[0]
    if split:
        draft.dataset["split"] = split
    if unused := [c for c in free if c not in [*taken, *labels, draft.dataset.get("source")]]:
        draft.notes.append(f"Columns kept as metadata, not as labels: {first_few(unused, 12)}.")
    return draft


def _tables(
    draft: Draft, folder: Path, files: Sequence[Path], index: ImageIndex, options: DraftOptions
) -> tuple[dict[Path, pd.DataFrame], dict[str, Any]]:
    """The tables that name images, and the id parameters (see `find_ids`) of the first."""
    paths = [folder / t if (folder / t).exists() else Path(t).resolve() for t in options.table]
    paths = paths or [path for path in files if path.suffix.lower() in SUFFIXES]
    tables, ways, faults = {}, [], []
    for path in paths:
        try:
            table = read_table(path, sheet=options.sheet)
        except UserError as error:
            # Without this table, the others might pass for the whole of the data.
            if options.table or part_named(path.stem):
                raise
            faults.append(str(error))
            continue
        if len(table.columns) < 2 or (says(path.stem, "submission") and not options.table):
            faults.append(f"{path} holds no labels.")
        elif ids := find_ids(table, index, options.id):
            tables[path] = table
            ways.append(ids)
        else:
            faults.append(
                f"No column of {path} ({first_few(list(table.columns))}) names the images,"
                f" such as {index.paths[0].name!r}."
            )
    if not tables or (options.table and faults):
        raise NoTableError("\n".join(faults))
    draft.notes += [f"Not used: {fault}" for fault in faults]
    return tables, ways[0]


def _describe_files(
    draft: Draft, folder: Path, tables: Sequence[Path], index: ImageIndex, options: DraftOptions
) -> None:
    """Add `table`, `sheet` and `images`."""
    spelled = {path: _relative(path, folder) for path in tables}
    parts = {_part_in(Path(spelled[path]))[0]: path for path in tables}
    if len(tables) == 1:
        draft.dataset["table"] = spelled[tables[0]]
    elif len(parts) < len(tables) or None in parts or "train" not in parts:
        text = "Which table holds the labels? (Repeat the option for files named train, val, test.)"
        raise question(text, "--table", spelled.values())
    else:
        draft.dataset["table"] = {part: spelled[parts[part]] for part in PARTS if part in parts}
        if "test" not in parts:
            draft.notes.append("There is no test table, so the validation table is the test part.")
    if options.sheet:
        draft.dataset["sheet"] = options.sheet
    if options.images:
        draft.dataset["images"] = options.images
    elif homes := _image_folders(folder, parts, index.paths):
        ordered = {part: _relative(homes[part], folder) for part in PARTS if part in homes}
        draft.dataset["images"] = ordered if len(tables) > 1 else ordered.popitem()[1]


def _image_folders(
    folder: Path, tables: Mapping[Part | None, Path], images: Sequence[Path]
) -> dict[Part | None, Path]:
    """The folder in which each part's table must look, since ids may restart in each part."""
    parents = {path.parent for path in images}
    beside = {part: table.parent for part, table in tables.items()}
    if len(set(beside.values())) == len(tables) > 1 and all(
        sum(map(parent.is_relative_to, beside.values())) == 1 for parent in parents
    ):
        return beside
    if None in tables or len({path.stem for path in images}) == len(images):
        return {}
    named = {_part_in(parent.relative_to(folder)) for parent in parents}
    homes = [(part, folder / home) for part, home in named if part in tables]
    return dict(homes) if len(homes) == len(dict(homes)) == len(tables) else {}


def _relative(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _part_in(path: Path) -> tuple[Part | None, Path]:
    """The last part (such as train) that the path names, and the path up to that name."""
    for step in [path, *path.parents]:
        if part := part_named(step.name):
            return part, step
    return None, path


def _patient(
    table: pd.DataFrame, free: Sequence[str], ids: dict[str, Any], options: DraftOptions
) -> dict[str, str]:
    if options.patient_pattern:
        return {"patient_pattern": options.patient_pattern}
    if options.patient == "none":
        return {}
    if options.patient:
        return {"patient": column_named(table, options.patient)}
    if "file" in ids:
        return {"patient": ids["id"]}
    allowed = f"{names.PATIENT} id no nr num number code key name uid".split()
    likely = [
        column
        for column in free
        if says(column, names.PATIENT)
        and set(words_in(column)) <= set(allowed)
        and len(distinct(table[column])) > 2  # not `case`, as opposed to control
    ]
    if len(likely) > 1:
        raise question("Which column names the patient?", "--patient", [*likely, "none"])
    if likely:
        return {"patient": likely[0]}
    pattern = None if "eyes" in ids else names.patient_pattern(filter(None, table[ids["id"]]))
    return {"patient_pattern": pattern} if pattern else {}


def _split(
    table: pd.DataFrame, free: Sequence[str], options: DraftOptions
) -> dict[str, Any] | None:
    if options.split == "none":
        return None
    if not options.split:
        if options.test:
            raise UserError("--test needs --split COLUMN.")
        likely = [column for column in free if _names_parts(table[column])]
        if len(likely) > 1:
            raise question("Which column holds the split?", "--split", [*likely, "none"])
        return {"column": likely[0]} if likely else None
    column = column_named(table, options.split)
    if options.test:
        with suppress(ValueError):
            if "-" in options.test:  # without dashes, 20240131 would be read as a date too
                return {"column": column, "test_from": date.fromisoformat(options.test)}
        return {"column": column, "test": listed(options.test)}
    if not _names_parts(table[column]):
        text = f"Which values of {column!r} are the test part, or from which date (2024-01-31) on?"
        raise question(text, "--test", distinct(table[column]))
    return {"column": column}


def _names_parts(cells: "pd.Series[str]") -> bool:
    """Whether a column holds parts, such as train and test. Reading reports any stray value."""
    values = distinct(cells)
    parts = set(map(part_named, values)) if len(values) <= 8 else set()
    return "train" in parts and len(parts - {None}) > 1

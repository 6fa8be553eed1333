"""Infers which columns hold the labels, and in which form."""

from collections.abc import Sequence

import pandas as pd

from harness.data.tables import folded_name, parse_flag, without_decimals
from harness.data.words import says, words_in
from harness.drafting import names
from harness.drafting.classes import describe_classes, distinct
from harness.drafting.draft import Draft, DraftOptions, is_declared_unknown, listed, question
from harness.errors import UserError, first_few, unknown_name

MOST_CLASSES = 100


def column_named(table: pd.DataFrame, name: str) -> str:
    for column in table.columns:
        if folded_name(column) == folded_name(name):
            return column
    raise unknown_name("column", name, table.columns)


def describe_labels(
    draft: Draft, table: pd.DataFrame, free: Sequence[str], options: DraftOptions
) -> None:
    """Add the labels and the task. `free` are the columns that have no other use."""
    if options.unknown:
        table = table.map(lambda cell: "" if is_declared_unknown(cell, options) else cell)
    columns = _asked(table, options.labels) if options.labels else _inferred(table, free)
    given = {"positive": options.positive, "classes": options.classes and listed(options.classes)}
    named = {key: value for key, value in given.items() if value}
    if len(columns) > 1 or (options.task == "multi-label" and _is_flags(table[columns[0]])):
        one_each = bool((table[columns].map(parse_flag).eq(1).sum(axis=1) == 1).all())
        task = options.task or ("multi-class" if one_each and len(columns) > 2 else "multi-label")
        draft.dataset |= {"labels": columns, "task": task} | named
        if task == "multi-class" and not options.task:
            draft.notes.append(
                "Every row marks one label. If more can hold, pass --task multi-label."
            )
        return
    cells = table[columns[0]]
    draft.dataset["label"] = columns[0]
    if options.task in (None, "multi-label") and (separator := _separator(cells)):
        draft.dataset |= {"separator": separator, "task": "multi-label"} | named
    else:
        describe_classes(draft, f"column {columns[0]!r}", cells, options)


def _asked(table: pd.DataFrame, option: str) -> list[str]:
    whole = folded_name(option) in map(folded_name, table.columns)  # a name may hold a comma
    if not (asked := [option] if whole else listed(option)):
        raise UserError("--labels names no column.")
    return [column_named(table, name) for name in asked]


def _inferred(table: pd.DataFrame, free: Sequence[str]) -> list[str]:
    filled = [column for column in free if distinct(table[column])]
    likely = [column for column in filled if not _is_background(column)]
    yes_no = [column for column in likely if _is_flags(table[column])]
    named = [c for c in likely if c not in yes_no and _holds_classes(c, table[c])]
    choices = ([yes_no] if yes_no else []) + [[column] for column in named]
    if len(choices) == 1:
        return choices[0]
    if not filled:
        raise UserError(
            f"The table has no labels; its columns are {first_few(list(table.columns), 10)}."
        )
    offers = [",".join(choice) for choice in choices] or filled
    raise question("Which column holds the labels?", "--labels", offers)


def _is_background(column: str) -> bool:
    """Whether a column is metadata: `age` is, but not `age-related macular degeneration`."""
    words = words_in(column)
    if says(column, "quality gradable"):
        return True
    if says(column, names.LABEL) or len(words) > 3:
        return False
    return says(column.replace("{eye}", ""), f"{names.BACKGROUND} {names.PATIENT}")


def _is_flags(cells: "pd.Series[str]") -> bool:
    """Whether a column holds yes and no. A few stray words pass, to be reported on reading."""
    others = [cell for cell in cells.unique() if parse_flag(cell) is None]
    has_numbers = any(without_decimals(cell).isdigit() for cell in others)
    return cells.isin(others).mean() <= 0.05 and not has_numbers


def _holds_classes(column: str, cells: "pd.Series[str]") -> bool:
    count = len(distinct(cells))
    few = 2 <= count <= min(MOST_CLASSES, len(cells) // 2)
    return few or bool(_separator(cells)) or (count > 1 and says(column, names.LABEL))


def _separator(cells: "pd.Series[str]") -> str | None:
    """The character that separates several labels in one cell, if the column holds lists."""
    values = distinct(cells)
    for mark in ";|,+/ ":
        lists = [{folded_name(name) for name in value.split(mark)} - {""} for value in values]
        alone = {name for items in lists if len(items) == 1 for name in items}
        together = [name for items in lists if len(items) > 1 for name in items]
        if mark in ";|" and together:
            return mark
        # These marks also occur within one name, as in `mild DR` and `DR, severe`.
        listed_alone = alone & set(together)
        numeric = "".join(together).isdigit()
        decimals = mark == "," and numeric and all(len(items) <= 2 for items in lists)
        if len(listed_alone) > max(len(set(together)) / 2, 1) and not decimals:
            return mark
    return None

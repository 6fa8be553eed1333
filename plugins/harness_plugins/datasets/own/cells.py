"""What the cells of a column say: numbers, dates, and whether they meet a condition."""

import operator
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, TypeAlias

import pandas as pd
from pydantic import BeforeValidator, Field

from harness.plugin import UserError, comparable, is_unknown, spellings, unknown_name

Cells: TypeAlias = "pd.Series[str]"
"""A column of text. Its index holds each cell's place for messages, such as "a.csv, line 3"."""


def _texts(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(v) if isinstance(v, int | float) else v for v in values]


Values = Annotated[tuple[str, ...], BeforeValidator(_texts)]
"""One value or a list of them. Numbers need no quotation marks."""
Condition = Annotated[Values, Field(min_length=1)]
"""Values and comparisons such as ">=2". A cell meets the condition if it meets any of them."""

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
DATE_ORDERS = [
    "%Y %m %d",
    *(f"{day_and_month} {year}" for day_and_month in ("%d %m", "%m %d") for year in ("%Y", "%y")),
    *("%y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
]


def unified(cells: Cells) -> Cells:
    """The column with each value in one spelling."""
    spelled = spellings(cells)
    return cells.map(lambda cell: spelled[comparable(cell)])


def number(cell: str) -> float | None:
    found = re.fullmatch(r"[-+]?(\d+([.,]\d+)?|\.\d+)([eE][-+]?\d+)?", cell)
    return float(cell.replace(",", ".")) if found else None


def mistake(cells: Cells, cell: str, problem: str) -> UserError:
    """The error for the first cell that holds this value."""
    return UserError(f"{(cells == cell).idxmax()}, column {cells.name!r}: {cell!r} {problem}")


def meets(cells: Cells, condition: Condition) -> "pd.Series[bool]":
    """Whether each cell meets the condition."""
    keys = {cell: comparable(cell) for cell in cells.unique()}
    commas = any("," in cell for cell in keys)
    chosen: set[str] = set()
    for term in condition:
        sign = re.fullmatch(r"([<>]=?)\s*(.+)", term)
        if comparable(term) in keys.values():  # first, since ">60" may be a category
            chosen.update(cell for cell in keys if keys[cell] == comparable(term))
        elif sign and (limit := number(sign[2])) is not None:
            known = (cell for cell in keys if not is_unknown(cell))
            compare = COMPARISONS[sign[1]]
            chosen.update(c for c in known if compare(_amount(cells, c, commas), limit))
        elif term and number(term) is None:  # an absent number is seldom a typing error
            raise unknown_name(f"value of {cells.name!r}", term, keys)
    return cells.isin(chosen)


def _amount(cells: Cells, cell: str, commas: bool) -> float:
    # A point marks thousands only for those who write decimals with a comma.
    if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) and commas:
        way_out = "Write decimals with a point, and thousands without a mark."
        raise mistake(cells, cell, f"may have decimals or thousands. {way_out}")
    if (amount := number(cell)) is None:
        raise mistake(cells, cell, "is not a number, so it can't be compared. Correct or empty it.")
    return amount


def dates(cells: Cells, date_format: str | None) -> "pd.Series[date]":
    """The column as dates. Without a format, all formats that fit the column must agree."""
    way_out = 'Write dates as 2024-01-31, or set date_format, such as "%d/%m/%Y", in the split.'
    orders = [date_format] if date_format else DATE_ORDERS
    readings: dict[str, dict[str, date]] = {order: {} for order in orders}
    for cell in cells.unique():
        for order, reading in list(readings.items()):
            if day := _date(cell, order, exact=bool(date_format)):
                reading[cell] = day
            else:
                del readings[order]
        if not readings:
            raise mistake(cells, cell, f"is not a date in the form expected here. {way_out}")
    first, *others = readings.values()
    for cell, day in first.items():
        for other in others:
            if other[cell] != day:
                raise mistake(cells, cell, f"could be {day} or {other[cell]}. {way_out}")
    return cells.map(first)


def _date(cell: str, order: str, exact: bool) -> date | None:
    with suppress(ValueError):
        return datetime.fromisoformat(cell).date()
    without_time = re.sub(r"[\sT]+\d{1,2}:\d\d.*", "", cell)
    with suppress(ValueError, re.error):
        text = cell if exact else re.sub(r"[-./,\s]+", " ", without_time)
        return datetime.strptime(text, order).date()
    return None

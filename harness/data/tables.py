"""Reads tables as people really save them. Every cell stays text."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from harness.errors import UserError, first_few, unknown_name
from harness.interfaces.task import Array

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
MOST_BYTES = 256 * 2**20
"""Of a text file, or of a workbook once unpacked."""
TOP_ROWS = 50
"""How many rows are looked at to find the delimiter and the header."""

YES = ("1", "true", "t", "yes", "y", "positive", "present", "wahr", "vrai", "ja", "oui", "sí")
NO = ("0", "false", "f", "no", "n", "negative", "absent", "falsch", "faux", "nein", "non")
UNKNOWN_CELLS = ("", "na", "n/a", "#n/a", "nan", "null", "?")
FLAGS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0) | dict.fromkeys(UNKNOWN_CELLS, np.nan)

Rows = dict[int, list[str]]
"""The rows that aren't blank, by line number."""


def read_table(
    path: Path, columns: Sequence[str] = (), sheet: str | None = None, as_written: bool = False
) -> pd.DataFrame:
    """A CSV, TSV or xlsx table of stripped text, indexed by line number.

    `columns` must be present, in any case and spacing, and come back spelled as asked. Columns
    without a header are dropped. `sheet` is needed only if several sheets of a workbook would do.
    With `as_written`, `columns` only help to find the header, whose names may then repeat.
    """
    try:
        _check_size(path, path.stat().st_size)
        is_workbook = zipfile.is_zipfile(path)
        rows = _sheet_rows(path, columns, sheet) if is_workbook else _text_rows(path)
    except OSError as error:
        raise UserError(f"Can't read the table {path}: {error.strerror or error}.") from None
    if not rows:
        raise UserError(f"The table {path} is empty.")
    header_line = _header_line(rows, columns)
    header = rows[header_line]
    names = {i: " ".join(name.split()) for i, name in enumerate(header) if name}
    if not as_written:
        _spell_as_asked(names, columns, path)
    body = {line: row for line, row in rows.items() if line > header_line and row != header}
    for line, row in body.items():
        if any(row[len(header) :]) and not is_workbook:
            raise UserError(
                f"{path}, line {line}: {len(row)} cells, but the header on line {header_line} has"
                f" {len(header)}. Name every column, and quote values that hold the delimiter."
            )
    cells = [[row[i] if i < len(row) else "" for i in names] for row in body.values()]
    table = pd.DataFrame(cells, pd.Index(list(body), dtype=int), list(names.values()), dtype=object)
    return table[(table != "").any(axis=1)]


def flags(table: pd.DataFrame, columns: Sequence[str], path: Path) -> Array:
    """[rows, columns] of 1, 0, and NaN where unknown."""
    result = np.empty((len(table), len(columns)))
    for index, column in enumerate(columns):
        meanings = {cell: parse_flag(cell) for cell in table[column].unique()}
        for cell, meaning in meanings.items():
            if meaning is None:
                line = (table[column] == cell).idxmax()
                raise UserError(
                    f"{path}, line {line}, column {column!r}: {cell!r} is not a yes or a no."
                    " Write 1 or 0, or leave the cell empty if it is unknown."
                )
        result[:, index] = table[column].map(meanings)
    return result


def parse_flag(cell: str) -> float | None:
    """1, 0, NaN for unknown, or None if the cell says something else."""
    return FLAGS.get(folded_name(without_decimals(cell)))


def without_decimals(cell: str) -> str:
    """The cell, without the decimals that a spreadsheet adds to a whole number."""
    return re.sub(r"^(-?\d+)[.,](0|00|0{4,})$|^([01])[.,]000$", r"\1\3", cell)


def is_unknown(cell: str) -> bool:
    """Whether a cell says that its value isn't known."""
    return folded_name(cell) in UNKNOWN_CELLS


def folded_name(text: str) -> str:
    """The form in which names are compared: without case and spaces."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def comparable(cell: str) -> str:
    """The form in which values are compared: `Mild.` is `mild`, and `2.0` is `2`."""
    return folded_name(without_decimals(cell)).rstrip(".") or cell


def spellings(cells: Iterable[str]) -> dict[str, str]:
    """Each `comparable` value's shortest spelling, whatever the order of the cells."""
    longest_first = sorted(set(cells), key=lambda cell: (len(cell), cell), reverse=True)
    return {comparable(cell): without_decimals(cell) for cell in longest_first}


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(
            f"The table {path} holds {size >> 20} MB; the limit is {MOST_BYTES >> 20} MB."
            " Keep only the rows and columns that you need."
        )


def _text_rows(path: Path) -> Rows:
    # Statistical detectors misread short tables. This tries the BOM, then each encoding in order.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise UserError(f"{path} is not a table that can be read. Save it as UTF-8 CSV or xlsx.")
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text, re.IGNORECASE):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        top = list(islice(filter(str.strip, io.StringIO(text, newline=None)), TOP_ROWS))
        delimiter = max("\t;,|", key=lambda candidate: _regularity(top, candidate))
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            rows[line], line = row, reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: check the quotation marks ({error}).") from None
    return _cleaned(rows.items())


def _regularity(lines: Sequence[str], delimiter: str) -> tuple[int, int]:
    """How many lines the delimiter splits, and how many of them into the same number of cells."""
    rows = csv.reader((line[:100_000] for line in lines), delimiter=delimiter)
    try:
        widths = Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:
        return 0, 0
    return widths.total(), max(widths.values(), default=0)


def _sheet_rows(path: Path, columns: Sequence[str], name: str | None) -> Rows:
    sheets = _sheets(path)
    if name is not None:
        if name not in sheets:
            raise unknown_name(f"sheet of {path}", name, sheets)
        return sheets[name]
    # A sheet with one column holds notes.
    fits = {
        title: (_found(rows[_header_line(rows, columns)], columns), bool(_wide_lines(rows)))
        for title, rows in sheets.items()
        if rows
    }
    best = [title for title in fits if fits[title] == max(fits.values())]
    if len(best) > 1:
        raise UserError(
            f"{path} has several sheets with a table: {first_few(best)}."
            " Name one (--sheet for `harness init`), or save it as a file of its own."
        )
    return sheets[best[0]] if best else {}


def _wide_lines(rows: Rows) -> list[int]:
    """The lines that have more than one filled cell."""
    return [line for line, row in rows.items() if sum(map(bool, row)) > 1]


def _sheets(path: Path) -> dict[str, Rows]:
    import openpyxl  # slow to import, and most tables are text

    try:
        with path.open("rb") as file:
            _check_size(path, sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()))
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = (map(_cell_text, row) for row in sheet.iter_rows())
                sheets[sheet.title] = _cleaned(enumerate(rows, 1))
            return sheets
    except (KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as CSV.") from None


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        padded = set(cell.number_format) == {"0"}  # the format 000 shows 7 as 007
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    return "" if value is None else str(value)


def _cleaned(rows: Iterable[tuple[int, Iterable[str]]]) -> Rows:
    cleaned = ((line, [_clean(cell) for cell in row]) for line, row in rows)
    return {line: row for line, row in cleaned if any(row)}


def _clean(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", cell).replace("\xa0", " "))
    return cell.strip()


def _found(row: Sequence[str], columns: Sequence[str]) -> int:
    """How many of `columns` the row names."""
    return len(set(map(folded_name, row)) & set(map(folded_name, columns)))


def _header_line(rows: Rows, columns: Sequence[str]) -> int:
    """The header's line: the row that names most of `columns`, or else looks most like a header."""
    top = dict(islice(rows.items(), TOP_ROWS))
    filled = Counter(i for row in top.values() for i, cell in enumerate(row) if cell)

    def fit(line: int) -> tuple[int, int, int]:
        cells = [cell for i, cell in enumerate(top[line]) if cell and 2 * filled[i] >= len(top)]
        words = sum(any(map(str.isalpha, cell)) for cell in cells)
        return _found(top[line], columns), words, len(cells)

    named = [line for line in top if _found(top[line], columns)]
    # A title is one cell, so it is the header only of a table with one column.
    return max(named or _wide_lines(top) or top, key=fit)


def _spell_as_asked(names: dict[int, str], columns: Sequence[str], path: Path) -> None:
    """Respell the header's `names` (by position) as in `columns`. Refuse repeats and absences."""
    places: dict[str, int] = {}
    for i, name in names.items():
        if (first := places.setdefault(folded_name(name), i)) != i:
            raise UserError(
                f"{path}: columns {first + 1} and {i + 1} are both called {name!r}. Rename one."
            )
    for column in columns:
        if folded_name(column) not in places:
            raise unknown_name(f"column of {path}", column, names.values())
        names[places[folded_name(column)]] = column

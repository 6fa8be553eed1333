"""Keeping ids and label names from being run as formulas when a spreadsheet opens our tables."""

import re

FORMULA = r"(?=[' ]*[=+\-@\t\r])"


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return re.sub(f"^{FORMULA}", "'", cell)


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return re.sub(f"^'{FORMULA}", "", cell)

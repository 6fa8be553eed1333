"""A split that one column decides: by the part's name, by site, or by date."""

from datetime import date
from typing import Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, model_validator

from harness.plugin import UserError, is_unknown, part_named
from harness_plugins.datasets.own.cells import Cells, Values, dates, meets, mistake


class Split(BaseModel):
    """The rule by which a table's column assigns rows to parts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    column: str
    test: Values = ()
    validation: Values = ()
    test_from: date | None = None
    validation_from: date | None = None
    date_format: str | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.test and self.test_from:
            raise ValueError("give `test` or `test_from`, not both")
        if self.validation and not self.test:
            raise ValueError("`validation` needs `test`")
        if self.validation_from and not (self.test_from and self.validation_from < self.test_from):
            raise ValueError("`validation_from` needs a later `test_from`")
        return self

    def parts(self, cells: Cells) -> Cells:
        for cell in filter(is_unknown, cells.unique()):
            raise mistake(cells, cell, "puts the row in no part. Fill it in, or `drop` the row.")
        if self.test_from:
            days = dates(cells, self.date_format)
            chosen = {"test": days >= self.test_from}
            if self.validation_from:
                chosen["validation"] = (days >= self.validation_from) & ~chosen["test"]
        elif self.test:
            chosen = {"test": meets(cells, self.test)}
            if self.validation:
                chosen["validation"] = meets(cells, self.validation)
        else:
            return _named_parts(cells)
        parts = pd.Series("train", cells.index)
        for part, rows in chosen.items():
            if not rows.any() or rows.all():
                which = "every" if rows.all() else "no"
                raise UserError(
                    f"The split by {self.column!r} puts {which} row in the {part} part."
                )
            for cell in cells[rows & (parts != "train")]:
                raise mistake(cells, cell, "is in both `test` and `validation`.")
            parts[rows] = part
        return parts


def _named_parts(cells: Cells) -> Cells:
    parts = {cell: part_named(cell) for cell in cells.unique()}
    for cell, part in parts.items():
        if part is None:
            way_out = "Correct it, or list the values of the test part as `test` in the split."
            raise mistake(cells, cell, f"is not train, validation or test. {way_out}")
    return cells.map(parts)

"""What the own-data datasets share: the classes, the patient in a file name, and the parts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.plugin import (
    Dataset,
    Example,
    Part,
    Task,
    TaskKind,
    UserError,
    comparable,
    first_few,
    parse_flag,
    unknown_name,
)
from harness_plugins.datasets.own import labels
from harness_plugins.datasets.own.cells import Cells, Condition, Values, meets, number

ByPart = str | dict[Part, str]
"""A path from the data folder, or one for each part."""


class Described(Dataset):
    """The base of the datasets that are configured in a benchmark file, with no Python."""

    task: TaskKind = "multi-class"
    images: ByPart = "."
    classes: Values = ()
    """The names after recoding, in order. Any other name is then an error."""
    recode: dict[str, Condition] = {}
    """Each new name, with the values that it replaces."""
    unknown: Values = ()
    """Values that say "not graded"."""
    positive: str | int | None = None
    patient_pattern: re.Pattern[str] | None = None
    """Its first group finds the patient in a file's name."""

    def image_folder(self, folder: Path, part: Part | None) -> Path:
        if isinstance(self.images, str):
            path = folder / self.images
        elif part is not None and part in self.images:
            path = folder / self.images[part]
        else:
            raise UserError("`images` and `table` must name the same parts.")
        if not path.is_dir():
            raise UserError(f"The image folder {path} does not exist. Correct `images` or `data`.")
        return path

    def marks(self, cells: Cells, separator: str | None = None) -> pd.DataFrame:
        """Marks (a column of 1, 0 or NaN) for each label in the cells, in natural order."""
        marks = labels.from_names(cells, separator, self.unknown)
        return marks[sorted(marks.columns, key=_natural)]

    def targets(self, marks: pd.DataFrame, ordered: bool = False) -> tuple[Task, pd.DataFrame]:
        """The task and its targets, after recoding. With `ordered`, the order is the user's."""
        ordered = ordered or all(number(name) is not None for name in marks.columns)
        if marks.isna().all(axis=None):
            raise UserError(f"Every label in {marks.columns.name or 'the columns'} is unknown.")
        marks = self._recoded(marks)
        marks = self._as_listed(marks) if self.classes else marks
        names = self._order(list(marks.columns), ordered or bool(self.classes))
        task = Task(self.task, tuple(names))
        return task, labels.one_class_each(marks[names]) if task.exclusive else marks[names]

    def patient_in(self, name: str) -> str | None:
        if self.patient_pattern is None:
            return None
        path = name.replace("\\", "/")
        search = self.patient_pattern.search
        found = search(path.rpartition("/")[2]) or search(path)
        if not found or not (patient := found[1 if self.patient_pattern.groups else 0]):
            raise UserError(
                f"patient_pattern '{self.patient_pattern.pattern}' finds no patient in {name!r}."
            )
        return patient

    def _recoded(self, marks: pd.DataFrame) -> pd.DataFrame:
        places = [str((marks[name] == 1).idxmax()) for name in marks.columns]
        names = marks.columns.to_series(pd.Index(places), name=marks.columns.name or "labels")
        new_names: dict[str, str] = {}
        for new, condition in self.recode.items():
            if not (met := meets(names, condition)).any():
                raise UserError(f"recode: nothing in {first_few(list(names), 10)} becomes {new!r}.")
            for old in names[met]:
                if (other := new_names.setdefault(old, new)) != new:
                    raise UserError(f"recode: {old!r} becomes both {other!r} and {new!r}.")
        spelled = {comparable(new): new for new in self.recode}
        members: dict[str, list[str]] = {}
        for old in marks.columns:
            new = new_names.get(old, spelled.get(comparable(old), old))
            members.setdefault(new, []).append(old)
        return pd.DataFrame({new: labels.merged(marks[olds]) for new, olds in members.items()})

    def _as_listed(self, marks: pd.DataFrame) -> pd.DataFrame:
        listed = {comparable(name): name for name in self.classes}
        if len(listed) < len(self.classes):
            raise UserError(f"`classes` names a class twice: {first_few(self.classes, 20)}.")
        for name in marks.columns:
            if comparable(name) not in listed:
                raise UserError(
                    f"{(marks[name] == 1).idxmax()}: {name!r} is not one of the classes"
                    f" ({first_few(self.classes, 10)}). "
                    "Correct it, or add it to `classes`, `recode` or `unknown`."
                )
        marks = marks.rename(columns=lambda name: listed[comparable(name)])
        absent = marks.max(axis=1) * 0  # unknown where the whole row is
        return pd.DataFrame({name: marks.get(name, absent) for name in self.classes})

    def _order(self, names: list[str], ordered: bool) -> list[str]:
        if len(names) == 1 and self.task != "multi-label":
            raise UserError(f"There is nothing to tell apart: every image is {names[0]!r}.")
        binary = len(names) == 2 and self.task != "multi-label"
        if self.positive is not None:
            if not binary:
                raise UserError(
                    f"`positive` is for a task of two classes; this one has {first_few(names)}."
                    " Merge classes with `recode`."
                )
            if (positive := comparable(str(self.positive))) not in map(comparable, names):
                raise unknown_name("positive class", str(self.positive), names)
            return sorted(names, key=lambda name: comparable(name) == positive)
        if binary and not self.classes and set(map(parse_flag, names)) == {0, 1}:
            return sorted(names, key=lambda name: parse_flag(name) == 1)
        if binary and not ordered:
            raise UserError(
                f"Which class is the positive one, {names[0]!r} or {names[1]!r}? Set `positive`."
            )
        if self.task == "ordinal" and not ordered:
            raise UserError(
                f"The order of the grades {first_few(names, 10)} is not known."
                " List them in `classes`, from the lowest to the highest."
            )
        return names


def with_test_part(examples: Sequence[Example]) -> list[Example]:
    """The examples, with validation as the test part if there is no other.

    If all are in one part, that is no split, and their parts are cleared.
    """
    parts = {example.part for example in examples}
    if len(parts) == 1:
        return [replace(example, part=None) for example in examples]
    if "train" not in parts:
        raise UserError("The split leaves no image for training.")
    if "test" in parts:
        return list(examples)
    return [replace(e, part="test") if e.part == "validation" else e for e in examples]


def _natural(name: str) -> tuple[float, list[str]]:
    """Sorts -1 before 2, 2 before 10, and `grade 2` before `grade 10`."""
    amount = number(name)
    pieces = [p.zfill(12) if p.isdigit() else p for p in re.split(r"(\d+)", name.casefold())]
    return float("inf") if amount is None else amount, pieces

"""The draft of a benchmark file's dataset, and the options that steer it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from harness.config.options import split_commas
from harness.data.tables import comparable
from harness.errors import UserError


@dataclass(frozen=True)
class DraftOptions:
    """The options of `harness init`. Whatever is empty is inferred."""

    table: tuple[str, ...] = ()
    sheet: str | None = None
    folders: bool = False
    images: str | None = None
    id: str | None = None
    labels: str | None = None
    task: str | None = None
    classes: str | None = None
    positive: str | None = None
    unknown: str = ""
    patient: str | None = None
    patient_pattern: str | None = None
    split: str | None = None
    test: str | None = None


@dataclass
class Draft:
    """The dataset table that `harness init` has inferred so far, and its notes for the user."""

    dataset: dict[str, Any]
    """The dataset's name and parameters."""
    notes: list[str] = field(default_factory=list)
    """What the user should check."""

    @property
    def label_columns(self) -> list[str]:
        """The table's columns that hold the labels. Empty if the labels are folders' names."""
        dataset = self.dataset
        return [dataset["label"]] if "label" in dataset else dataset.get("labels", [])


def question(text: str, option: str, choices: Iterable[str]) -> UserError:
    """The error that asks the user to choose. It shows each choice as a command-line option."""
    lines = [f"  {option} {shlex.quote(choice)}" for choice in choices]
    rest = [f"  (and {len(lines) - 12} more)"] if len(lines) > 12 else []
    return UserError("\n".join([f"{text} Run the command again with one of:", *lines[:12], *rest]))


def is_declared_unknown(cell: str, options: DraftOptions) -> bool:
    return comparable(cell) in map(comparable, listed(options.unknown))


def listed(option: str) -> list[str]:
    """The items of an option that holds a comma-separated list."""
    return [item for item in split_commas(option) if item]

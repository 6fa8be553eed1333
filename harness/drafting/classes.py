"""Infers the task from the names of the classes."""

import re
from collections.abc import Iterable

from harness.data.tables import is_unknown, parse_flag, spellings
from harness.data.words import says
from harness.drafting import names
from harness.drafting.draft import Draft, DraftOptions, listed, question
from harness.errors import first_few

ICDR = ["0", "1", "2", "3", "4"]
SEVERITY = [
    "none no normal healthy",
    "mild early",
    "moderate intermediate",
    "severe advanced late",
    "proliferative proliferate pdr",
]


def distinct(cells: Iterable[str]) -> list[str]:
    """The known values, each in one spelling."""
    return sorted(spellings(cell for cell in set(cells) if not is_unknown(cell)).values())


def describe_classes(draft: Draft, title: str, cells: Iterable[str], options: DraftOptions) -> None:
    """Add the task, the classes' order and the positive class. `title` names where `cells` are."""
    values = distinct(cells)
    dataset = draft.dataset
    dataset["task"] = options.task or "multi-class"
    numbered = all(re.match(r"-?\d+(?!\d)", value) for value in values)
    grades = sorted(values, key=_leading_number) if numbered else _by_severity(values)
    if not options.task and len(values) > 2 and grades:
        whole = all(re.fullmatch(r"-?\d+", value) for value in values)
        if not numbered or values == ICDR or says(title, names.GRADE) or _by_severity(values):
            dataset["task"] = "ordinal"
            draft.notes.append("The classes are taken as grades. If not, pass --task multi-class.")
        elif whole:
            text = f"Are {first_few(grades, 8)} in {title} grades, or classes without an order?"
            raise question(text, "--task", ["ordinal", "multi-class"])
    if options.classes:
        dataset["classes"] = listed(options.classes)
    elif dataset["task"] == "ordinal":
        if not grades:
            text = "In what order do the grades go? Put them from the lowest to the highest."
            raise question(text, "--classes", [",".join(values)])
        dataset["classes"] = grades
        steps = list(map(_leading_number, grades)) if numbered else [0]
        if steps[0] < 0 or steps[-1] - steps[0] >= len(steps):
            draft.notes.append(
                f"The grades are {first_few(grades, 10)}. Add any that is absent to `classes`, and"
                " name a code for 'not graded' with --unknown."
            )
    if options.positive:
        dataset["positive"] = options.positive
    elif len(values) == 2 and "classes" not in dataset and dataset["task"] != "multi-label":
        dataset["positive"] = _positive(values)


def _leading_number(value: str) -> int:
    return int(re.findall(r"-?\d+", value)[0])


def _by_severity(values: list[str]) -> list[str] | None:
    """The values from least to most severe, or None unless each names a different `SEVERITY`."""
    steps = {
        next((step for step, words in enumerate(SEVERITY) if says(value, words)), -1): value
        for value in values
    }
    usual = len(steps) == len(values) and -1 not in steps
    return [steps[step] for step in sorted(steps)] if usual else None


def _positive(values: list[str]) -> str:
    ill = [value for value in values if parse_flag(value) != 0 and not says(value, names.HEALTHY)]
    if len(ill) != 1:
        raise question("Which of the two classes is the positive one?", "--positive", values)
    return ill[0]

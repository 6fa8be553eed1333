"""Writes a draft as a commented benchmark file."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit import comment

from harness.drafting.draft import Draft

MEANINGS = {
    "table": "The labels. Paths start at the data folder.",
    "images": "Where the images are.",
    "id": "The column that names each image, with or without its extension.",
    "eyes": "A row holds both eyes: {eye} stands for each of these words in turn.",
    "file": "How an image's name is made.",
    "label": "The column of labels. An empty cell is unknown, never a negative.",
    "labels": "Columns of 1 and 0. An empty cell is unknown, never a negative.",
    "separator": "What stands between the labels in a cell.",
    "task": "multi-label, multi-class (one class an image) or ordinal (ordered grades).",
    "classes": "In order, as named after any recoding. Another value is an error.",
    "unknown": "Values that mean that the label is not known.",
    "positive": "The class to detect.",
    "patient": "The column that names the patient, whose images all stay in one part.",
    "patient_pattern": "Its first group finds the patient in a file's name.",
    "source": "The column that says where an image is from.",
    "split": "The column that decides which images are for training, validation and test.",
}
# Settings that the file suggests in comments, each unless the draft has one of those listed.
COMMON_EXAMPLES: dict[str, list[str]] = {
    'recode = { "not referable" = "<2", referable = ">=2" }': ["labels"],
    'unknown = ["ungradable"]': ["unknown"],
    "patient_pattern = '^(\\d+)_'": ["patient", "patient_pattern", "eyes"],
}
FOLDER_EXAMPLES: dict[str, list[str]] = COMMON_EXAMPLES | {'drop = ["unsorted"]': []}
TABLE_EXAMPLES = COMMON_EXAMPLES | {
    'patient = "patient id"': ["patient", "patient_pattern"],
    'keep = { quality = ["good", "usable"], age = ">=18" }': [],
    'split = { column = "site", test = ["Leeds"] }': ["split"],
    'split = { column = "date", test_from = 2024-01-01 }': ["split"],
}


def document(draft: Draft, notes: Iterable[str], folder: Path, home: Path) -> str:
    """The benchmark file to save in `home`, for the data in `folder`. Both paths are resolved."""
    file = tomlkit.document()
    file.add(comment("Drafted by `harness init`. Metrics, recipes and search are defaults."))
    for note in notes:
        printable = "".join(char if char.isprintable() else " " for char in note)
        for line in textwrap.wrap(f"Check: {printable}", 98, subsequent_indent="  "):
            file.add(comment(line))
    file.add(tomlkit.nl())
    file.add(comment("The data folder. A relative path starts at this file."))
    near = folder.is_relative_to(home)
    file.add("data", (folder.relative_to(home) if near else folder).as_posix())
    dataset = tomlkit.table()
    for name, value in draft.dataset.items():
        if name in MEANINGS:
            dataset.add(comment(MEANINGS[name]))
        dataset.add(name, _item(value))
    dataset.add(tomlkit.nl())
    dataset.add(comment("More that you can set:"))
    for example, needless in (TABLE_EXAMPLES if draft.label_columns else FOLDER_EXAMPLES).items():
        if draft.dataset.keys().isdisjoint(needless):
            dataset.add(comment(example))
    file.add("dataset", dataset)
    return tomlkit.dumps(file)


def _item(value: Any) -> Any:
    """A TOML value. Tables are inline, so that a line added at the file's end is the dataset's."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(len(str(value)) > 80)
    return value

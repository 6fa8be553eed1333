"""The words in the name of a column, a file or a folder."""

import re

from harness.interfaces.dataset import Part

PARTS: dict[Part, str] = {
    "train": "train training",
    "validation": "val valid validation dev eval evaluation",
    "test": "test testing holdout",
}


def words_in(name: str) -> list[str]:
    """`PatientID_2` has the words patient, id and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def says(name: str, vocabulary: str) -> bool:
    """Whether the name holds any of the space-separated words in `vocabulary`."""
    return not set(words_in(name)).isdisjoint(vocabulary.split())


def part_named(name: str) -> Part | None:
    """The part that a name such as `b. Testing Set` stands for."""
    parts = [part for part, vocabulary in PARTS.items() if says(name, vocabulary)]
    return parts[0] if len(parts) == 1 else None

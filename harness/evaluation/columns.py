"""The columns of a predictions file. A label may have any name, even another column's."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from harness.data.tables import folded_name
from harness.errors import UserError, first_few, unknown_name
from harness.evaluation.cells import as_text

ID, LIKELIEST, IMAGE_PATH = "id", "likeliest class", "image path"
DECISION, PROBABILITY = "decision: ", "probability: "


def probability_columns(labels: Sequence[str]) -> list[str]:
    """Each label's name, with a prefix if another column could have that name."""
    others = {ID, LIKELIEST, IMAGE_PATH}
    others |= {DECISION + label + end for label in labels for end in ("", " or worse")}
    taken, columns = others | set(labels), []
    for name in labels:
        if name in others:
            while name in taken:
                name = PROBABILITY + name
            taken.add(name)
        columns.append(name)
    return columns


def find_columns(header: Sequence[str], labels: Sequence[str], path: Path) -> list[int]:
    """The positions in `header` of the id column, and then of each label's column.

    Exact names are matched first. The remaining labels are matched ignoring case and spaces.
    """
    free = dict(enumerate(header))
    if (id_place := next((i for i in free if folded_name(free[i]) == ID), None)) is None:
        raise unknown_name(f"column of {path}", ID, header)
    del free[id_place]
    ours, found = probability_columns(labels), dict[int, int]()
    for form in _normalised, folded_name:
        for names in [*map(as_text, ours)], [*map(as_text, labels)], labels:
            wanted, offered = defaultdict(list), defaultdict(list)
            for label, name in enumerate(names):
                if label not in found:
                    wanted[form(name)].append(label)
            for place, name in free.items():
                offered[form(name)].append(place)
            for name in [name for name in wanted if name in offered]:
                alike, places = wanted[name], offered[name]
                if ours[alike[0]] != labels[alike[0]]:  # a later one is not a label's column
                    places = places[: len(alike)]
                if len(places) != len(alike) or (form is folded_name and len(alike) > 1):
                    raise UserError(
                        f"{path} needs one column for each label, spelled as that label, but has "
                        f"{first_few([repr(header[place]) for place in places])} for "
                        f"{first_few([repr(labels[label]) for label in alike])}."
                    )
                for label, place in zip(alike, places, strict=True):
                    found[label] = place
                    del free[place]
    if missing := [repr(name) for label, name in enumerate(ours) if label not in found]:
        raise UserError(
            f"{path} needs one column for each label, but lacks {first_few(missing)}. "
            f"Its columns are {first_few(header, 20)}."
        )
    return [id_place, *(found[label] for label in range(len(labels)))]


def _normalised(name: str) -> str:
    """The name as `read_table` gives it in a header: in Unicode's NFC, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())

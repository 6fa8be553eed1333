"""What is wrong with a dataset, and what the harness does about it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from harness.data.duplicates import contact_sheet
from harness.data.prepare import Data, patients
from harness.data.split import PARTS, link
from harness.errors import UserError, some

MOST_MISSING = 0.02
MAY_LEAK = "so a person may be in both training and test, which inflates scores"


class Audit(BaseModel):
    """Examples are named by id. Counts are from before any example is dropped."""

    counts: dict[str, int]
    labels: dict[str, dict[str, int]]
    sources: dict[str, dict[str, int]]
    missing: list[str]
    """Rows without an image."""
    unlisted: list[str]
    """Images without a row."""
    unreadable: list[str]
    unknown_labels: list[str]
    rare_labels: list[str]
    """Labels of which some part has no example, once leaks are dropped."""
    pairs: list[tuple[str, str, str]]
    """Two images of one eye, and how they are alike."""
    duplicates: list[list[str]]
    conflicts: list[list[str]]
    """Duplicates whose labels disagree."""
    patients_in_two_parts: list[str]
    dropped: list[str]
    """Left out, because a duplicate or the same patient is in a later part."""
    without_patient: int | None = None
    """How many images name no patient. None in a record that doesn't say."""
    contact_sheet: str | None = None

    def findings(self) -> dict[str, list[str]]:
        return {
            "Rows without an image": self.missing,
            "Images without a row": self.unlisted,
            "Unreadable images": self.unreadable,
            "Images with unknown labels": self.unknown_labels,
            "Labels too rare to be in every part": self.rare_labels,
            "Groups of duplicates": [" = ".join(group) for group in self.duplicates],
            "Duplicates whose labels conflict": [" = ".join(group) for group in self.conflicts],
            "Patients in two parts": self.patients_in_two_parts,
            "Dropped, since their eye or patient is also in a later part": self.dropped,
        }

    def notes(self) -> list[str]:
        """What a reader of the scores must know. They name no image."""
        counted = (
            (self.missing, "rows without an image, skipped"),
            (self.dropped, "images dropped that share an eye or a patient with a held-out one"),
            (self.unknown_labels, "images with unknown labels, masked"),
        )
        notes = [f"{len(ids)} {what}" for ids, what in counted if ids]
        if self.rare_labels:
            notes.append(f"too rare to be in every part: {some(self.rare_labels)}")
        if count := self.without_patient:
            which = "" if count == sum(self.counts.values()) else f" for {count} images"
            notes.append(f"patients are unknown{which}, {MAY_LEAK}")
        return notes


def audit(data: Data) -> Audit:
    same_eye = defaultdict(list)
    pairs = [(pair.first, pair.second) for pair in data.duplicates]
    for row, group in enumerate(link(len(data.ids), pairs)):
        same_eye[group].append(row)
    duplicates = [rows for rows in same_eye.values() if len(rows) > 1]
    yes, no = data.targets == 1, data.targets == 0
    everywhere = np.all([yes[data.rows(part)].any(axis=0) for part in PARTS], axis=0)
    return Audit(
        counts=_by_part(data.parts),
        labels={name: _by_part(data.parts[yes[:, i]]) for i, name in enumerate(data.task.labels)},
        sources={s: _by_part(data.parts[data.sources == s]) for s in np.unique(data.sources) if s},
        missing=[example.id for example in data.listing.examples if example.path is None],
        unlisted=[str(path) for path in data.listing.unlisted],
        unreadable=list(data.unreadable),
        unknown_labels=data.ids[np.isnan(data.targets).any(axis=1)].tolist(),
        rare_labels=np.array(data.task.labels)[~everywhere].tolist(),
        pairs=[(data.ids[p.first], data.ids[p.second], p.kind) for p in data.duplicates],
        duplicates=[data.ids[rows].tolist() for rows in duplicates],
        conflicts=[
            data.ids[rows].tolist()
            for rows in duplicates
            if (yes[rows].any(axis=0) & no[rows].any(axis=0)).any()
        ],
        patients_in_two_parts=[
            name for name, rows in patients(data.examples).items() if len(set(data.parts[rows])) > 1
        ],
        dropped=data.ids[data.dropped].tolist(),
        without_patient=sum(not example.patient for example in data.examples),
    )


def require_usable(data: Data, found: Audit, skip_missing: bool) -> None:
    """Stop before training if the scores would not be about the data that the user means."""
    rows = len(data.listing.examples)
    if len(found.missing) > MOST_MISSING * rows and not skip_missing:
        raise UserError(
            f"{len(found.missing)} of {rows} rows have no image: {some(found.missing)}. "
            f"At most {MOST_MISSING:.0%} are skipped. Restore the images, or exclude these rows "
            "on purpose with --skip-missing-images, or skip_missing_images = true in the benchmark."
        )
    for part in PARTS:
        if np.isnan(data.targets[data.rows(part)]).all():
            raise UserError(
                f"The {part} part has no labelled image: {len(data.ids)} images in "
                f"{len(set(data.groups))} groups of patients and duplicates are too few to split, "
                "or a saved split leaves it none. --split NAME deals a new one."
            )


def draw_pairs(data: Data, path: Path) -> None:
    captions = [f"{id} ({part})" for id, part in zip(data.ids, data.parts, strict=True)]
    leaks_first = sorted(data.duplicates, key=lambda p: data.parts[p.first] == data.parts[p.second])
    contact_sheet(leaks_first, data.paths, captions, path)


def _by_part(parts: Iterable[str]) -> dict[str, int]:
    counts = Counter(parts)
    return {part: counts[part] for part in PARTS}

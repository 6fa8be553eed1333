"""The result of an audit. It has its own module, so that reading one imports no image code."""

from pydantic import BaseModel

from harness.errors import first_few

MAY_LEAK = "so a person may be in both training and test, which inflates scores"


class Audit(BaseModel):
    """The counts and the problems that an audit of a dataset found.

    Examples are named by id. Counts are by part, from before any example is dropped.
    """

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
    """Left out, as a duplicate or the same patient is in a later part (train, validation, test)."""
    without_patient: int | None = None
    """How many images name no patient. None in an older record that didn't store it."""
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
        """The caveats that are shown beside the scores. They name no image."""
        counted = (
            (self.missing, "rows without an image, skipped"),
            (self.dropped, "images dropped that share an eye or a patient with a held-out one"),
            (self.unknown_labels, "images with unknown labels, masked"),
        )
        notes = [f"{len(ids)} {what}" for ids, what in counted if ids]
        if self.rare_labels:
            notes.append(f"too rare to be in every part: {first_few(self.rare_labels)}")
        if count := self.without_patient:
            which = "" if count == sum(self.counts.values()) else f" for {count} images"
            notes.append(f"patients are unknown{which}, {MAY_LEAK}")
        return notes

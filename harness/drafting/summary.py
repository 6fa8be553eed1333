"""Tells the user what was inferred, and what to check."""

from collections import Counter

import pandas as pd

from harness.data.words import PARTS
from harness.drafting.draft import Draft
from harness.errors import first_few
from harness.interfaces.dataset import Listing

FEWEST_PATIENTS = 3
"""With fewer patients who have a label, their eyes may well agree by chance."""


def findings(draft: Draft, listing: Listing) -> dict[str, str]:
    """What was inferred, as a title and a text for each line of the summary."""
    dataset, task, examples = draft.dataset, listing.task, listing.examples
    counts = _targets(listing).sum()
    positive = f"; the positive class is {task.labels[1]}" if task.binary else ""
    patients = {example.patient for example in examples} - {None}
    patient = dataset.get("patient") or ("the table's row" if "eyes" in dataset else "file names")
    parts = Counter(example.part for example in examples)
    split = ", ".join(f"{parts[part]} {part}" for part in PARTS if part in parts)
    if "split" in dataset:
        split += f", by {dataset['split']['column']}"
    table = dataset.get("table", "")
    found = {
        "table": ", ".join(table.values()) if isinstance(table, dict) else table,
        "id column": dataset.get("id", ""),
        "images": str(sum(example.path is not None for example in examples)),
        "task": task.kind + positive,
        "labels from": first_few(draft.label_columns) or "class folders",
        "labels": first_few([f"{label} ({count:.0f})" for label, count in counts.items()], 25),
        "patients": f"{len(patients)}, from {patient}" if patients else "not known",
        "source": dataset.get("source", ""),
        "split": split or "none given; the harness makes one and saves it",
    }
    return {title: text for title, text in found.items() if text}


def cautions(draft: Draft, listing: Listing) -> list[str]:
    """What the user should check before training."""
    examples, notes = listing.examples, list(draft.notes)
    if all(example.patient is None for example in examples):
        column = "--patient COLUMN or " if draft.label_columns else ""
        notes.append(
            "There is no patient column. If a person has several images, they may fall in both"
            f" training and test, which inflates scores. Pass {column}--patient-pattern REGEX."
        )
    if same := _same_in_both_eyes(listing):
        notes.append(
            f"{same} differs between patients, but never between a patient's images. If the label"
            " describes the patient, an eye may carry a disease that only the other shows."
        )
    if missing := [example.id for example in examples if example.path is None]:
        notes.append(
            f"{len(missing)} of {len(examples)} rows have no image: {first_few(missing)}. "
            "To leave them out on purpose, pass --skip-missing-images to `harness bench`."
        )
    if unlisted := [path.name for path in listing.unlisted]:
        notes.append(
            f"{len(unlisted)} images have no label and are not used: {first_few(unlisted)}."
        )
    gaps = _targets(listing).isna().any(axis=1)
    if ids := [example.id for example, gap in zip(examples, gaps, strict=True) if gap]:
        notes.append(
            f"{len(ids)} images have a label that is unknown, not negative: {first_few(ids)}."
        )
    return notes


def _same_in_both_eyes(listing: Listing) -> str | None:
    """The labels that never differ within a patient, worded as the subject of a sentence."""
    patients = pd.Series([example.patient for example in listing.examples], dtype=object)
    groups = _targets(listing).groupby(patients)
    several = groups.count() > 1
    high, low = groups.max().where(several), groups.min().where(several)
    differs = (high > low).any()
    if listing.task.exclusive:
        telling = several.any(axis=1).sum() >= FEWEST_PATIENTS and (high == 1).any().sum() > 1
        return "The class" if telling and not differs.any() else None
    same = ~differs & ((high == 1).sum() >= FEWEST_PATIENTS) & (high == 0).any()
    return f"{first_few(list(same.index[same]), 25)}:" if same.any() else None


def _targets(listing: Listing) -> pd.DataFrame:
    return pd.DataFrame([e.targets for e in listing.examples], columns=list(listing.task.labels))

"""What is wrong with a dataset, and what the harness does about it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from harness.data.duplicates import contact_sheet
from harness.data.findings import Audit
from harness.data.prepare import Data, patients
from harness.data.split import PARTS, link
from harness.errors import UserError, first_few

MOST_MISSING = 0.02
"""The largest share of rows without an image that is skipped without being asked."""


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
    """Refuse data in which too many images are missing, or a part has no labelled image."""
    rows = len(data.listing.examples)
    if len(found.missing) > MOST_MISSING * rows and not skip_missing:
        raise UserError(
            f"{len(found.missing)} of {rows} rows have no image: {first_few(found.missing)}. "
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
    """Write a contact sheet of the duplicates. Pairs that span two parts come first."""
    captions = [f"{id} ({part})" for id, part in zip(data.ids, data.parts, strict=True)]
    leaks_first = sorted(data.duplicates, key=lambda p: data.parts[p.first] == data.parts[p.second])
    contact_sheet(leaks_first, data.paths, captions, path)


def _by_part(parts: Iterable[str]) -> dict[str, int]:
    counts = Counter(parts)
    return {part: counts[part] for part in PARTS}

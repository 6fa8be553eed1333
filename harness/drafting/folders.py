"""Drafts the dataset of a folder that has a folder for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.config.benchmark import DEFAULTS
from harness.data.words import part_named, says
from harness.drafting import names
from harness.drafting.classes import describe_classes
from harness.drafting.draft import Draft, DraftOptions, is_declared_unknown
from harness.errors import UserError, first_few

NO_CLASSES = "images imgs masks left right od os original cropped resized"


def draft_folders(folder: Path, images: Sequence[Path], options: DraftOptions) -> Draft | None:
    """Draft a dataset whose classes are folders. None if there are fewer than two of them."""
    for option in ("id", "labels", "patient", "split", "test", "sheet"):
        if getattr(options, option):
            raise UserError(f"--{option} is for a table, and no table names these images.")
    # A stray image beside the class folders, such as a logo, says nothing about where they are.
    parents = {path.parent for path in images} - {folder} or {folder}
    root = folder / options.images if options.images else Path(os.path.commonpath(parents))
    paths = [path.relative_to(root).parts for path in images if path.parent.is_relative_to(root)]
    paths = [parts for parts in paths if len(parts) > 1]
    if "train" in {part_named(top) for top in {parts[0] for parts in paths}}:
        paths = [parts[1:] for parts in paths if len(parts) > 2]
    classes = sorted({parts[0] for parts in paths})
    if len(classes) < 2:
        return None
    doubtful = len(paths) < 3 * len(classes) and len(classes) > 10  # a folder for each patient
    if not options.folders and (doubtful or all(says(c, NO_CLASSES) for c in classes)):
        raise UserError(
            f"The folders {first_few(classes)} don't look like classes. If they are, pass "
            "--folders. If not, put the labels in a table, and pass --table FILE."
        )
    draft = Draft({"name": DEFAULTS["init"]["labels_in_folders"]})
    if root != folder:
        draft.dataset["images"] = options.images or root.relative_to(folder).as_posix()
    known = [name for name in classes if not is_declared_unknown(name, options)]
    describe_classes(draft, "the folders' names", known, options)
    if pattern := options.patient_pattern or names.patient_pattern(parts[-1] for parts in paths):
        draft.dataset["patient_pattern"] = pattern
    return draft

"""Drafts a dataset from a folder, and checks the draft by reading the data with it."""

from pathlib import Path
from typing import get_args

from harness.data.folders import files_under, is_image
from harness.drafting.draft import Draft, DraftOptions, listed
from harness.drafting.folders import draft_folders
from harness.drafting.table import NoTableError, draft_table
from harness.errors import UserError, unknown_name
from harness.interfaces.dataset import Dataset, Listing
from harness.interfaces.task import TaskKind
from harness.registry import build


def infer(folder: Path, options: DraftOptions) -> tuple[Draft, Listing]:
    if options.task and options.task not in get_args(TaskKind):
        raise unknown_name("task", options.task, get_args(TaskKind))
    if options.folders and options.table:
        raise UserError("Pass --folders or --table, not both.")
    if options.patient and options.patient_pattern:
        raise UserError("Pass --patient or --patient-pattern, not both.")
    draft = _draft(folder, options)
    if options.unknown:
        draft.dataset["unknown"] = listed(options.unknown)
    return draft, build(Dataset, draft.dataset).read(folder)


def _draft(folder: Path, options: DraftOptions) -> Draft:
    files = files_under(folder)
    home = folder / (options.images or "")
    images = list(filter(is_image, files_under(home) if options.images else files))
    if not images:
        raise UserError(f"There are no images in {home}. If they are in an archive, unpack it.")
    faults = ""
    if not options.folders:
        try:
            return draft_table(folder, files, options)
        except NoTableError as error:
            if options.table or (str(error) and (options.id or options.labels)):
                raise
            faults = str(error)
    if draft := draft_folders(folder, images, options):
        draft.notes += [f"Not used: {fault}" for fault in faults.splitlines()]
        return draft
    raise UserError(
        faults
        or f"There are no labels in {folder}. Put a table (CSV, TSV or xlsx) beside the images,"
        " name one with --table FILE, or sort the images into a folder for each class."
    )

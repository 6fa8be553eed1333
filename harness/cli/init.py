"""`harness init`: a benchmark file for the user's own data."""

import shlex
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli.options import Json
from harness.cli.output import show_written


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def init(
    context: typer.Context,
    data_dir: Annotated[Path, typer.Argument(help="Class folders, or images and a table.")],
    out: Annotated[
        Path | None, _option("FILE.toml", "By default, the folder's name, in this directory.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    table: Annotated[
        list[str] | None, _option("FILE", "The labels. Repeat it for train, val and test files.")
    ] = None,
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None,
    folders: Annotated[
        bool, typer.Option("--folders", help="Take the classes from folders, not a table.")
    ] = False,
    images: Annotated[str | None, _option("DIR", "The images' folder, within DATA_DIR.")] = None,
    id: Annotated[str | None, _option("COLUMN", "The column that names the images.")] = None,
    labels: Annotated[
        str | None, _option("COLUMN,...", "One column of labels, or several of 1 and 0.")
    ] = None,
    task: Annotated[str | None, _option("KIND", "multi-label, multi-class or ordinal.")] = None,
    classes: Annotated[str | None, _option("NAME,...", "The classes, lowest grade first.")] = None,
    positive: Annotated[str | None, _option("NAME", "The positive one of two classes.")] = None,
    unknown: Annotated[str, _option("VALUE,...", "Labels that mean 'not graded'.")] = "",
    patient: Annotated[str | None, _option("COLUMN", "The patient column, or 'none'.")] = None,
    patient_pattern: Annotated[
        str | None, _option("REGEX", "Its first group finds the patient in a file's name.")
    ] = None,
    split: Annotated[str | None, _option("COLUMN", "The column to split by, or 'none'.")] = None,
    test: Annotated[
        str | None, _option("VALUE,...", "The test part's values in that column, or first date.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a benchmark file for your own images and labels."""
    from harness.drafting.document import document
    from harness.drafting.draft import DraftOptions
    from harness.drafting.infer import infer
    from harness.drafting.summary import cautions, findings
    from harness.errors import UserError
    from harness.storage.files import writing

    folder = data_dir.resolve()
    if not folder.is_dir():
        raise UserError(f"{data_dir} is not a folder. Name the folder that holds the images.")
    if not out and Path.cwd().is_relative_to(folder):
        raise UserError(
            "This directory is in the data folder, which is never written to. Run "
            f"`harness init {shlex.quote(str(folder))}` from outside it, or pass --out."
        )
    out = out or Path(f"{folder.name}.toml")
    if out.suffix != ".toml" or out.is_dir():
        raise UserError(f"--out must name a file that ends in .toml; got {out}.")
    if out.exists() and not force:
        raise UserError(f"{out} exists. Pass --force to replace it, or --out to write another.")
    # The options from --table to --test are the fields of DraftOptions, under the same names.
    options = {field.name: context.params[field.name] for field in fields(DraftOptions)}
    options["table"] = tuple(table or ())
    draft, listing = infer(folder, DraftOptions(**options))
    notes = cautions(draft, listing)
    with writing(out, force=force) as scratch:
        scratch.write_text(document(draft, notes, folder, out.parent.resolve()), "utf-8")
    found = findings(draft, listing)
    lines = [f"{title:<12} {text}" for title, text in found.items()]
    lines += [f"\nCheck: {note}" for note in notes]
    lines.append(f"\nWrote {out}. Next:\n  harness bench {shlex.quote(str(out))} --search")
    show_written(out, as_json, "\n".join(lines), findings=found, checks=notes)

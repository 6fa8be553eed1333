"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli.options import Force, Json, Plugins, Run, Workdir
from harness.cli.output import emit, show_written
from harness.errors import UserError
from harness.storage.workspace import DEFAULT_WORKDIR


def predict(
    run: Run,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="By default, the table goes to stdout.")
    ] = None,
    threshold: Annotated[
        str, Option(metavar="RULE", help="f1, sensitivity=0.95 or specificity=0.9, on validation.")
    ] = "f1",
    force: Force = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Write probabilities and decisions for new images."""
    from harness import api
    from harness.cli import display
    from harness.evaluation.predictions import as_csv
    from harness.storage.files import writing
    from harness.terminal import console, say

    if out:
        _require_file(out, force)
    found = api.predict(run, *paths, threshold=threshold, plugins=plugins or [], workdir=workdir)
    if out and len(found.table):
        with writing(out, force=force) as scratch:
            scratch.write_text(as_csv(found.table), encoding="utf-8", errors="replace")
    if as_json:
        emit(f"{found.as_json()}\n")
    elif len(found.table):
        for item in display.thresholds(found.thresholds):
            console.print(item, soft_wrap=False)
        emit("" if out else as_csv(found.table))
    for message in found.unreadable.values():
        say(message)
    if found.unreadable:
        raise Exit(1 if len(found.table) else 2)


def explain(
    run: Run,
    image: Path,
    label: Annotated[str | None, Option(help="By default, the likeliest one.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.png", help="By default IMAGE-explained.png, here.")
    ] = None,
    force: Force = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Draw Grad-CAM and Shapley maps of where a model finds a label."""
    from harness import api

    _require_file(path := out or Path(f"{image.stem}-explained.png"), force)
    found = api.explain(run, image, label, plugins=plugins or [], workdir=workdir)
    found.save(path, force=force)
    show_written(path, as_json, label=found.label, probability=found.probability)


def export(
    run: Run,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default model-RUN.")] = None,
    force: Force = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Write a model as safetensors, ONNX and an MLflow model, with a model card."""
    from harness import api

    show_written(api.export(run, out, force=force, plugins=plugins or [], workdir=workdir), as_json)


def _require_file(out: Path, force: bool) -> None:
    """Check that `out` can be written as a file, before starting work that may be long."""
    from harness.storage.outputs import require_replaceable

    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file with --out.")
    require_replaceable(out, force=force)

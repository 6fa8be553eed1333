"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli.options import Json, Plugins, Run, Workdir
from harness.workspace import DEFAULT_WORKDIR


def predict(
    run: Run,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="By default, the table goes to stdout.")
    ] = None,
    threshold: Annotated[
        str, Option(metavar="RULE", help="f1, sensitivity=0.95 or specificity=0.9, on validation.")
    ] = "f1",
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Write probabilities and decisions for new images."""
    from harness import api
    from harness.cli import display
    from harness.evaluation.predictions import as_csv
    from harness.stores.files import writing
    from harness.terminal import console, say

    with display.stdout_kept_clean():
        found = api.predict(
            run, *paths, threshold=threshold, plugins=plugins or [], workdir=workdir
        )
    if out and len(found.table):
        with writing(out) as scratch:
            scratch.write_text(as_csv(found.table), encoding="utf-8", errors="replace")
    if as_json:
        print(found.as_json())
    elif len(found.table):
        for item in display.thresholds(found.thresholds):
            console.print(item, soft_wrap=False)
        print("" if out else as_csv(found.table), end="")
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
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
) -> None:
    """Draw Grad-CAM and Shapley maps of where a model finds a label."""
    from harness import api

    path = out or Path(f"{image.stem}-explained.png")
    api.explain(run, image, label, plugins=plugins or [], workdir=workdir).save(path)
    print(path)


def export(
    run: Run,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default model-RUN.")] = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
) -> None:
    """Write a model as safetensors, ONNX and an MLflow model, with a model card."""
    from harness import api

    print(api.export(run, out, plugins=plugins or [], workdir=workdir))

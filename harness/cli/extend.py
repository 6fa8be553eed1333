"""The commands for those who write plugins."""

from typing import Annotated

from typer import Argument, Exit

from harness.cli.options import Data, Force, Json, Plugins
from harness.cli.output import show_written


def plugins(files: Plugins = None, as_json: Json = False) -> None:
    """List the installed components and benchmarks."""
    from harness import api
    from harness.cli import display

    display.show(api.plugins(plugins=files or []), as_json, display.catalogue)


def new(
    kind: Annotated[str, Argument(help="dataset, sampler, backbone, head, ensembler or strategy.")],
    name: Annotated[str, Argument(help="Such as my-head.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a plugin package with a working component and its test."""
    from harness import api

    folder = api.new(kind, name, force=force)
    steps = f"  pip install -e ./{folder}\n  harness check {name}"
    show_written(folder, as_json, f"Wrote {folder}. Next:\n{steps}")


def check(
    name: Annotated[str | None, Argument(help="By default, every component.")] = None,
    data: Data = None,
    files: Plugins = None,
    as_json: Json = False,
) -> None:
    """Run the conformance checks."""
    from harness import api
    from harness.cli import display

    found = api.check(name, data=data, plugins=files or [])
    display.show(found, as_json, display.checks)
    if not found.passed:
        raise Exit(1)

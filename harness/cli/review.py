"""The commands that train nothing."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.options import Benchmark, Data, Json, Settings, Workdir, parse_settings
from harness.workspace import DEFAULT_WORKDIR


def leaderboard(
    benchmark: Benchmark, workdir: Workdir = DEFAULT_WORKDIR, as_json: Json = False
) -> None:
    """Rank a benchmark's finished results."""
    from harness import api
    from harness.cli import display

    display.show(api.leaderboard(benchmark, workdir), as_json, display.ranking)


def score(
    benchmark: Benchmark,
    predictions: Annotated[
        Path, Argument(help="A table with `id`, and a probability for each label.")
    ],
    data: Data = None,
    settings: Settings = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Score anyone's predictions for the test part."""
    from harness import api
    from harness.cli import display

    scores = api.score(
        benchmark, predictions, data=data, settings=parse_settings(settings), workdir=workdir
    )
    display.show(scores, as_json, display.scores)


def audit(
    benchmark: Benchmark,
    data: Data = None,
    settings: Settings = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Count the data, and find missing files, duplicates and leaks."""
    from harness import api
    from harness.cli import display

    found = api.audit(benchmark, data=data, settings=parse_settings(settings), workdir=workdir)
    display.show(found, as_json, display.audit)


def plugins(as_json: Json = False) -> None:
    """List the installed components and benchmarks."""
    from harness.catalogue import catalogue
    from harness.cli import display

    display.show(catalogue(), as_json, display.catalogue)


def ui(
    workdir: Workdir = DEFAULT_WORKDIR,
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
) -> None:
    """Serve MLflow's web interface on this machine."""
    from harness.tracking.ui import serve
    from harness.workspace import Workspace

    serve(Workspace.open(workdir), port)

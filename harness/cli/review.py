"""The commands that judge data and results."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from harness.cli.options import (
    Benchmark,
    CacheDir,
    Data,
    Force,
    Json,
    Plugins,
    Settings,
    Split,
    Workdir,
    api_options,
)
from harness.cli.output import emit, show_written
from harness.errors import UserError
from harness.storage.workspace import DEFAULT_WORKDIR


def leaderboard(
    benchmark: Benchmark,
    format: Annotated[
        Literal["markdown", "csv", "latex"] | None, Option(help="Print it as a document.")
    ] = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Rank a benchmark's finished results."""
    from harness import api
    from harness.cli import display
    from harness.reporting.sheet import document

    if format and as_json:
        raise UserError("Pass either --format or --json.")
    board = api.leaderboard(benchmark, workdir, plugins=plugins or [])
    if format:
        emit(document(board, format))
    else:
        display.show(board, as_json, display.ranking)


def compare(
    names: Annotated[
        list[str], Argument(metavar="A B...", help="Recipes, run ids or prediction files.")
    ],
    benchmark: Annotated[
        str | None, Option(help="Needed only if the work directory doesn't settle it.")
    ] = None,
    data: Data = None,
    settings: Settings = None,
    split: Split = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Test whether the first differs from each of the others."""
    from harness import api
    from harness.cli import display

    found = api.compare(*names, benchmark=benchmark, **api_options(locals()))
    display.show(found, as_json, display.comparison)


def report(
    benchmark: Benchmark,
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="By default BENCHMARK-report.html.")
    ] = None,
    run: Annotated[str | None, Option(help="Go into this run, not the leader.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Add scores for a metadata column.")
    ] = None,
    patient_data: Annotated[
        bool, Option("--patient-data", help="Show the worst errors' images and names.")
    ] = False,
    force: Force = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Write one HTML page on the ranking and the leading model."""
    from harness import api

    path = api.report(
        benchmark,
        out,
        run=run,
        by=by or [],
        patient_data=patient_data,
        force=force,
        plugins=plugins or [],
        workdir=workdir,
    )
    show_written(path, as_json)


def score(
    benchmark: Benchmark,
    predictions: Annotated[
        str,
        Argument(help="A table with `id` and each label's probability; or a trained model's RUN."),
    ],
    mapping: Annotated[
        list[str] | None,
        Option("--map", metavar="LABEL=A,B", help="The model's labels for one of the benchmark's."),
    ] = None,
    data: Data = None,
    settings: Settings = None,
    split: Split = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Score anyone's test predictions, or a model from another benchmark."""
    from harness import api
    from harness.cli import display
    from harness.config.options import parse_pairs, split_commas

    options, path = api_options(locals()), Path(predictions)
    if not (mapping or path.is_dir()) and (path.suffix or path.is_file()):
        display.show(api.score(benchmark, path, **options), as_json, display.scores)
        return
    pairs = parse_pairs("--map", mapping or []).items()
    labels = {label: split_commas(names) for label, names in pairs}
    found = api.transfer(benchmark, predictions, labels, **options)
    display.show(found, as_json, display.transfer)


def audit(
    benchmark: Benchmark,
    data: Data = None,
    settings: Settings = None,
    split: Split = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    cache_dir: CacheDir = None,
    as_json: Json = False,
) -> None:
    """Count the data, and find missing files, duplicates and leaks."""
    from harness import api
    from harness.cli import display

    found = api.audit(benchmark, **api_options(locals()))
    display.show(found, as_json, display.audit)


def ui(
    benchmark: Annotated[
        str | None, Argument(help="By default, the one with the latest result.")
    ] = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
) -> None:
    """Serve MLflow's web interface on this machine, to you alone."""
    from harness import api
    from harness.storage.workspace import Workspace
    from harness.tracking.store import Tracker, all_results
    from harness.tracking.ui import require_servable, serve

    workspace = Workspace.find(workdir)
    require_servable(workspace)
    if not (benchmark := benchmark or next(iter(all_results(workspace)), None)):
        return serve(workspace, port, "", "")
    board = api.leaderboard(benchmark, workdir)
    order = f"test.{board.rows[0].score}" if board.rows else "seconds"
    serve(workspace, port, Tracker(workspace, board.benchmark).experiment, order)

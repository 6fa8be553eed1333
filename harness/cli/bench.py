"""`harness bench`, and the commands that get its work directory ready and tidy it."""

from typing import Annotated, Literal

from typer import Exit, Option

from harness.cli.options import (
    Benchmark,
    CacheDir,
    Data,
    Fidelity,
    Json,
    Only,
    Plugins,
    Settings,
    Split,
    Substitutes,
    Workdir,
    api_options,
)
from harness.errors import UserError
from harness.storage.workspace import DEFAULT_WORKDIR


def bench(
    benchmark: Benchmark,
    data: Data = None,
    only: Only = None,
    fidelity: Fidelity = None,
    protocol: Annotated[
        Literal["held-out", "published"],
        Option(help="`published` repeats the papers' leaks, to measure what they add."),
    ] = "held-out",
    settings: Settings = None,
    substitutes: Substitutes = None,
    split: Split = None,
    seed: Annotated[int, Option(help="Seeds training and search, never the split.")] = 0,
    seeds: Annotated[int, Option(help="Repeat with this many seeds, from --seed up.")] = 1,
    folds: Annotated[
        int | None, Option(help="Cross-validate by group. The test part is left alone.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="Tune each value with one backbone and equal --trials."),
    ] = None,
    validation_only: Annotated[
        bool, Option("--validation-only", help="Leave the test part unscored.")
    ] = False,
    skip_missing_images: Annotated[
        bool, Option("--skip-missing-images", help="Go on however many rows have no image.")
    ] = False,
    search: Annotated[bool, Option("--search", help="Search for the best model.")] = False,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="The search's strategy. `cost-aware` by default.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what the search would do with its budget.")
    ] = False,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="The whole command's wall time. 30m by default.")
    ] = None,
    trials: Annotated[int | None, Option(help="How many of the search's trials train.")] = None,
    workers: Annotated[
        int | None, Option(help="Trials or recipes at once. By default, one for each GPU.")
    ] = None,
    ray_address: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join this Ray cluster.")
    ] = None,
    stall_limit: Annotated[
        str | None, Option(metavar="TIME", help="Fail a worker's job after so long without a step.")
    ] = None,
    patient_data: Annotated[
        bool, Option("--patient-data", help="Let ids and images go to a team's MLflow server.")
    ] = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    cache_dir: CacheDir = None,
    as_json: Json = False,
) -> None:
    """Run a benchmark's recipes, or search for its best model."""
    from harness import api
    from harness.cli import display

    if dry_run:
        if not (search or vary):
            raise UserError("--dry-run goes with --search.")
        display.show(api.dry_run(benchmark, **api_options(locals())), as_json, display.forecasts)
        return
    report = api.bench(benchmark, search=search, **api_options(locals()))
    display.show(report, as_json, display.results)
    if any(row.status == "failed" for row in report.rows):
        raise Exit(1)


def download(
    benchmark: Benchmark,
    data: Data = None,
    only: Only = None,
    fidelity: Fidelity = None,
    settings: Settings = None,
    substitutes: Substitutes = None,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Get the data and weights, for a machine without a network."""
    from harness import api
    from harness.cli import display

    found = api.download(benchmark, **api_options(locals()))
    display.show(found, as_json, display.downloads)
    if found.missing:
        raise Exit(1)


def clean(
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the sizes.")] = False,
    trained: Annotated[
        bool,
        Option("--trained", help="Also the weights and checkpoints that searches resume from."),
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Also files in those folders that the harness didn't write.")
    ] = False,
    workdir: Workdir = DEFAULT_WORKDIR,
    cache_dir: CacheDir = None,
    as_json: Json = False,
) -> None:
    """Free the space that caches take. Results and their models stay."""
    from harness import api
    from harness.cli import display

    found = api.clean(workdir, cache_dir, trained=trained, dry_run=dry_run, force=force)
    display.show(found, as_json, display.space)

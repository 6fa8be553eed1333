"""`harness bench`"""

from typing import Annotated, Literal

from typer import Exit, Option

from harness.cli.options import (
    Benchmark,
    Data,
    Json,
    Plugins,
    Settings,
    Workdir,
    parse_settings,
    parse_values,
)
from harness.workspace import DEFAULT_WORKDIR


def bench(
    benchmark: Benchmark,
    data: Data = None,
    only: Annotated[str, Option(metavar="RECIPE,...", help="Run or tune just these.")] = "",
    fidelity: Annotated[
        Literal["paper", "quick", "smoke"] | None,
        Option(help="The recipes' size. By default paper on a GPU, and quick on a CPU."),
    ] = None,
    protocol: Annotated[
        Literal["held-out", "published"],
        Option(help="`published` repeats the papers' leaks, to measure what they add."),
    ] = "held-out",
    settings: Settings = None,
    substitute: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Use another backbone for one. The rows say so."),
    ] = None,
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
    budget: Annotated[
        str | None, Option(metavar="TIME", help="The whole command's wall time. 30m by default.")
    ] = None,
    trials: Annotated[int | None, Option(help="How many of the search's trials train.")] = None,
    workers: Annotated[
        int | None, Option(help="Trials at once. By default one for each GPU, or CPU core.")
    ] = None,
    ray_address: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join this Ray cluster.")
    ] = None,
    patient_data: Annotated[
        bool, Option("--patient-data", help="Let ids and images go to a team's MLflow server.")
    ] = False,
    plugins: Plugins = None,
    workdir: Workdir = DEFAULT_WORKDIR,
    as_json: Json = False,
) -> None:
    """Run a benchmark's recipes, or search for its best model."""
    from harness import api
    from harness.cli import display
    from harness.config.options import parse_pairs

    with display.stdout_kept_clean():
        report = api.bench(
            benchmark,
            search=search,
            data=data,
            only=[name.strip() for name in only.split(",") if name.strip()],
            fidelity=fidelity,
            protocol=protocol,
            settings=parse_settings(settings),
            substitutes=parse_pairs("--substitute", substitute or []),
            seed=seed,
            seeds=seeds,
            folds=folds,
            vary=parse_values(vary),
            patient_data=patient_data,
            plugins=plugins or [],
            validation_only=validation_only,
            skip_missing_images=skip_missing_images,
            budget=budget,
            trials=trials,
            workers=workers,
            ray_address=ray_address,
            workdir=workdir,
        )
    display.show(report, as_json, display.results)
    if any(row.status == "failed" for row in report.rows):
        raise Exit(1)

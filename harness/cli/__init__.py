"""The `harness` command. Commands import the library when they run, so that `--help` is instant."""

import signal
import sys

import typer

from harness.cli.bench import bench, clean, download
from harness.cli.extend import check, new, plugins
from harness.cli.init import init
from harness.cli.review import audit, compare, leaderboard, report, score, ui
from harness.cli.use import explain, export, predict
from harness.errors import UserError

app = typer.Typer(
    help="Benchmark and search classifiers for retinal fundus images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(bench, init, audit, download, clean),
    *(leaderboard, compare, report, ui, score),
    *(predict, explain, export),
    *(plugins, new, check),
):
    app.command()(command)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so clean-up runs
    try:
        app()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

"""The `harness` command. Commands import the library when they run, so that `--help` is instant."""

import atexit
import gc
import re
import signal
import sys
import traceback
from contextlib import nullcontext
from itertools import pairwise, takewhile

import typer

from harness.cli.bench import bench, clean, download
from harness.cli.extend import check, new, plugins
from harness.cli.init import init
from harness.cli.output import reserved_stdout, show_error
from harness.cli.review import audit, compare, leaderboard, report, score, ui
from harness.cli.use import explain, export, predict
from harness.errors import UserError, one_line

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
    # Importing torch, timm and MLflow makes millions of objects that last. With Python's own
    # threshold, looking for cycles among them takes seconds, and again as the process ends.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so clean-up runs
    options = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    with nullcontext() if "--help" in options or not options else reserved_stdout():
        status, message = _run(options)
        if message and "--json" in options:
            show_error(message, status)
    sys.exit(status)


def _run(options: list[str]) -> tuple[int, str]:
    """Run the command. Returns its exit status, and the error message that went to stderr."""
    try:
        _refuse_empty(options)
        app()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2, str(error)
    except Exception as error:
        traceback.print_exc()
        return 1, one_line(error)
    except SystemExit as stop:
        if isinstance(stop.code, str):  # a plugin's
            print(stop.code, file=sys.stderr)
            return 1, stop.code
        # typer exits while it handles a usage error, whose class differs between its versions.
        if usage := getattr(stop.__context__, "format_message", None):
            return 2, usage()
        return stop.code or 0, "The command was stopped." if stop.code else ""
    return 0, ""


def _refuse_empty(options: list[str]) -> None:
    """An unset shell variable must not stand for the current directory, or for a default."""
    for before, word in pairwise(["harness", *options]):
        name, value = word.split("=", 1) if re.match("--.+=", word) else (before, word)
        if not value.strip() and name != "--unknown":
            raise UserError(f"The argument after {name} is empty. Give it a value, or drop it.")

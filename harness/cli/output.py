"""Standard output, which holds a command's result and nothing else."""

import atexit
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

STDOUT, STDERR = 1, 2


@dataclass
class _Results:
    stream: TextIO | None = None
    printed: bool = False


_results = _Results()


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """What plugins, their child processes and C libraries print goes to stderr instead."""
    with ExitStack() as stack:
        stream = sys.stdout
        if sys.__stdout__ and stream is sys.__stdout__:
            stream = stack.enter_context(_diverted(sys.__stdout__))
        _results.stream, _results.printed = stream, False
        stack.callback(setattr, _results, "stream", None)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


def emit(text: str) -> None:
    with printing():
        print(text, end="")


def show_written(path: Path, as_json: bool, text: str = "", **details: object) -> None:
    """The result of a command that writes a file or folder. By default, the text is its path."""
    document = {"path": str(path), **details}
    emit(f"{json.dumps(document, indent=1) if as_json else text or path}\n")


def show_error(message: str, status: int) -> None:
    """The JSON document of a command that ended without a result."""
    if not _results.printed:
        emit(json.dumps({"error": message, "exit_code": status}, indent=1) + "\n")


@contextmanager
def printing() -> Iterator[None]:
    with redirect_stdout(_results.stream or sys.stdout):
        yield
        _results.printed = True
        sys.stdout.flush()


@contextmanager
def _diverted(stdout: TextIO) -> Iterator[TextIO]:
    """Points the descriptor at stderr, and gives a stream to where it pointed before."""
    stdout.flush()
    kept = os.fdopen(os.dup(STDOUT), "w", encoding=stdout.encoding, errors=stdout.errors)
    os.dup2(STDERR, STDOUT)
    try:
        yield kept
    finally:
        stdout.flush()
        os.dup2(kept.fileno(), STDOUT)
        with suppress(BrokenPipeError):
            kept.close()
        atexit.register(_divert_for_good)  # the last to be registered runs first


def _divert_for_good() -> None:
    with suppress(OSError):
        sys.stdout.flush()
    os.dup2(STDERR, STDOUT)

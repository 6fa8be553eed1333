"""Standard output, which holds a command's result and nothing else."""

import atexit
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

STDOUT, STDERR = 1, 2


@dataclass
class _Output:
    """The stream that the command's result goes to, and whether a result has been printed."""

    stream: TextIO
    printed: bool = False


_output: ContextVar[_Output] = ContextVar("output")


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Keep stdout for the result. What plugins, subprocesses and C code print goes to stderr."""
    with ExitStack() as stack:
        stream = sys.stdout
        if sys.__stdout__ and stream is sys.__stdout__:
            stream = stack.enter_context(_stdout_to_stderr(sys.__stdout__))
        stack.callback(_output.reset, _output.set(_Output(stream)))
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


def emit(text: str) -> None:
    """Print the text as the command's result."""
    with printing():
        print(text, end="")


def show_written(path: Path, as_json: bool, text: str = "", **details: object) -> None:
    """Print the result of a command that wrote a file or folder. `text` defaults to its path."""
    document = {"path": str(path), **details}
    emit(f"{json.dumps(document, indent=1) if as_json else text or path}\n")


def show_error(message: str, status: int) -> None:
    """Print an error as a JSON document, unless a result has been printed already."""
    if not _output.get(_Output(sys.stdout)).printed:
        emit(json.dumps({"error": message, "exit_code": status}, indent=1) + "\n")


@contextmanager
def printing() -> Iterator[None]:
    """Within this block, `print` reaches the real stdout, even inside `reserved_stdout`."""
    output = _output.get(_Output(sys.stdout))
    with redirect_stdout(output.stream):
        yield
        output.printed = True
        sys.stdout.flush()


@contextmanager
def _stdout_to_stderr(stdout: TextIO) -> Iterator[TextIO]:
    """Redirect file descriptor 1 to stderr, and yield a stream to the original stdout."""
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
        atexit.register(_redirect_at_exit)  # the last to be registered runs first


def _redirect_at_exit() -> None:
    """Keep what other exit handlers print off stdout."""
    with suppress(OSError):
        sys.stdout.flush()
    os.dup2(STDERR, STDOUT)

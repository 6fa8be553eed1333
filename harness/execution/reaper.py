"""A scratch folder that goes when its owner does, even by `kill -9`.

A helper waits for the end of a pipe that only the owner holds. It then kills the processes of
any Ray session in the folder, and removes it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

RAY_FOLDER = "r"
"""Ray opens its folder to every user, so that lies within ours. Sockets need a short path."""


@contextmanager
def reaped_folder(prefix: str, parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory("", prefix, parent, ignore_cleanup_errors=True) as folder:
        command, nowhere = [sys.executable, "-m", __name__], subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        ) as helper:
            assert helper.stdin
            helper.stdin.write(os.fsencode(folder))
            helper.stdin.flush()
            yield Path(folder)


def _reap() -> None:
    if sys.platform != "win32" and os.fork():  # Ray kills the children of a worker that it ends
        return
    if not (folder := os.fsdecode(sys.stdin.buffer.read())):
        return
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if _serves(process, str(Path(folder, RAY_FOLDER, "session_"))):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


def _serves(process: psutil.Process, session: str) -> bool:
    """Workers and agents give themselves a new command line, but keep their logs open."""
    words = process.cmdline()
    if words and words[0].startswith("ray::"):
        words = [file.path for file in process.open_files()]
    return any(session in word for word in words)


if __name__ == "__main__":
    _reap()

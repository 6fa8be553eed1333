"""A scratch folder that goes when its owner does, even by `kill -9`.

A helper waits for the end of a pipe that only the owner holds. It then kills the processes whose
command lines name the folder, as Ray's do, and removes it.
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
    for process in psutil.process_iter(["cmdline"]):
        if any(f"{folder}{os.sep}session_" in word for word in process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap()

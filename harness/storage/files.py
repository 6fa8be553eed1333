"""Writes that either happen whole or not at all."""

import errno
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from safetensors import SafetensorError

from harness.errors import FatalError, UserError
from harness.storage.outputs import record, require_replaceable

PARTIAL = ".partial-"
"""The prefix of temporary folders for unfinished writes. Only a killed process leaves one."""
NO_ROOM = re.compile(
    r"No space left|Disk quota exceeded|^Not enough free space|^\d+ requested and \d+ written"
)
"""The messages of safetensors, shutil and numpy for a full disk. They give no error number."""


@contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    """Turn any library's error for a full disk into a FatalError that says so."""
    try:
        yield
    except FatalError:
        raise
    except Exception as error:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        # torch doesn't say why a write failed, so check the free space too.
        exhausted = not isinstance(error, UserError) and shutil.disk_usage(existing).free < 2**16
        if not (exhausted or _found_no_room(error)):
            raise
        raise FatalError(
            f"The disk is full, while writing to {folder}. Free some space, as with "
            "`harness clean`, and run the same command again."
        ) from None


def _found_no_room(error: BaseException) -> bool:
    """Whether this error, or one that it wraps, reports a full disk or an exceeded quota."""
    if isinstance(error, sqlite3.Error):
        refused = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    elif isinstance(error, OSError) and error.errno:
        refused = error.errno in (errno.ENOSPC, errno.EDQUOT)
    else:
        refused = isinstance(error, OSError | SafetensorError) and bool(NO_ROOM.search(str(error)))
    return refused or (error.__context__ is not None and _found_no_room(error.__context__))


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there becomes `path` if the block succeeds.

    With `durable`, a file is flushed to disk first, so that it survives a power cut. Turn that off
    for files that can be computed again.
    """
    with _scratch(path.parent) as folder:
        yield (made := folder / path.name)
        _commit(made, path, durable)


@contextmanager
def writing(path: Path, *, force: bool = False) -> Iterator[Path]:
    """`atomic`, for a path that the user chose. Only with `force` does it replace their files.

    A folder that exists keeps the files that the new one doesn't have.
    """
    require_replaceable(path, force=force)
    target = path.resolve()
    try:
        with _scratch(target if target.is_dir() else target.parent) as folder:
            yield (made := folder / f"new{path.suffix}")
            if made.is_dir() and target.is_dir():
                for file in [file for file in made.rglob("*") if not file.is_dir()]:
                    place = target / file.relative_to(made)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    file.replace(place)
            else:
                require_replaceable(path, force=force or target.is_dir())  # it may exist by now
                _commit(made, target, durable=True)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror or error}.") from None
    if target.is_file():
        record(target)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    with needing_room(parent):
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=parent))
    try:
        with needing_room(parent):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _commit(made: Path, path: Path, durable: bool) -> None:
    if durable and made.is_file():
        with made.open("r+b") as file:
            os.fsync(file)
    made.replace(path)


class Files(Protocol):
    """Access by name to the files of a folder, which may be on another node."""

    def size(self, name: str) -> int | None: ...

    def reading(self, name: str) -> AbstractContextManager[Path]:
        """Yields a local path to read. It doesn't exist if the file is absent."""

    def writing(self, name: str) -> AbstractContextManager[Path]: ...

    def remove(self, name: str) -> None: ...


@dataclass(frozen=True)
class LocalFiles:
    """The `Files` of a folder on this machine."""

    folder: Path

    def size(self, name: str) -> int | None:
        try:
            return (self.folder / name).stat().st_size
        except FileNotFoundError:
            return None

    def reading(self, name: str) -> AbstractContextManager[Path]:
        return nullcontext(self.folder / name)

    def writing(self, name: str) -> AbstractContextManager[Path]:
        return atomic(self.folder / name, durable=False)

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

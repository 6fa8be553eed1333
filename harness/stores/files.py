"""Writes that either happen whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.errors import FatalError, UserError

PARTIAL = ".partial-"
"""The prefix of what is being written. Only a killed process leaves any behind."""
NO_ROOM = ("No space left", "quota exceeded", "disk is full", "requested and")
"""How the system, SQLite and numpy put it. torch doesn't say, so the disk is asked too."""


@contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    """Give a full disk its own error, whichever library ran into it."""
    try:
        yield
    except FatalError:
        raise
    except Exception as error:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        exhausted = not isinstance(error, UserError) and shutil.disk_usage(existing).free < 2**16
        said = f"{error} {error.__context__}"
        if not (exhausted or any(words in said for words in NO_ROOM)):
            raise
        raise FatalError(
            f"The disk is full, while writing to {folder}. Free some space, as with "
            "`harness clean`, and run the same command again."
        ) from None


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there becomes `path` if the block succeeds.

    A durable file survives a power cut too. What can be computed again needn't wait for that.
    """
    with needing_room(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=path.parent))
    try:
        with needing_room(path.parent):
            yield (made := scratch / path.name)
            if durable and made.is_file():
                with made.open("r+b") as file:
                    os.fsync(file)
            made.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`atomic`, for a path that the user chose."""
    try:
        with atomic(path) as scratch:
            yield scratch
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}.") from None


class Files(Protocol):
    """A folder's files by name, though the folder may be on another node."""

    def size(self, name: str) -> int | None: ...

    def reading(self, name: str) -> AbstractContextManager[Path]:
        """Gives a path, at which there is nothing if the file is absent."""

    def writing(self, name: str) -> AbstractContextManager[Path]: ...

    def remove(self, name: str) -> None: ...


@dataclass(frozen=True)
class LocalFiles:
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

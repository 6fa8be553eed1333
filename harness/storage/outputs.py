"""Recognising the harness's own unedited files, which it may overwrite or remove."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from harness.errors import UserError

SEAL = ".written-"
"""The prefix of an empty marker file, which says that the harness wrote a path beside it."""


def require_replaceable(path: Path, *, force: bool) -> None:
    """Refuse to write at `path` if something of the user's would be lost."""
    try:
        if not path.exists():
            return
        if path.is_dir():
            free = not any(path.iterdir())
        elif path.is_file():
            free = force or not path.stat().st_size or _is_recorded(path)
        else:
            raise UserError(f"{path} is neither a file nor a folder. Pass another --out.")
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}.") from None
    if not (free or force):
        why = "" if path.is_dir() else ", and is not the harness's own unedited output"
        raise UserError(f"{path} exists already{why}. Write elsewhere, or pass --force.")


def record(path: Path) -> None:
    """Let a later command replace this file, as long as it stays as it is."""
    with suppress(OSError, RuntimeError):  # without a home folder, that will take --force
        (receipt := _receipt(path)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        receipt.write_bytes(_digest(path))


def seal(path: Path) -> None:
    """Let `harness clean` remove this file or folder in a cache, as long as it stays as it is."""
    with suppress(OSError):
        seal_of(path).touch()


def seal_of(path: Path) -> Path:
    """The marker file for `path`. Its name is a hash of the names and sizes of all files there."""
    files = sorted(one for one in (path, *path.rglob("*")) if not one.is_dir())
    listing = [path.name, *((one.relative_to(path).parts, one.lstat().st_size) for one in files)]
    return path.with_name(SEAL + hashlib.sha256(ascii(listing).encode()).hexdigest()[:32])


def _is_recorded(path: Path) -> bool:
    with suppress(OSError, RuntimeError):
        return _receipt(path).read_bytes() == _digest(path)
    return False


def _receipt(path: Path) -> Path:
    """The file that records an output's digest.

    It is not in the work directory, since an exported model is used without one.
    """
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return caches / "fundus-harness" / "outputs" / name


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()

"""The work directory, which holds all state."""

import atexit
import getpass
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.errors import UserError
from harness.storage.files import atomic

if TYPE_CHECKING:
    from harness.storage.origin import Origin

DEFAULT_WORKDIR = Path(".harness")
FORMAT = 1
COMMANDS = "commands"
FOLDERS = (
    *("artifacts", "audits", "cache", "cases", COMMANDS, "data"),
    *("fits", "predictions", "scorings", "splits", "studies", "weights"),
)
COMMAND_LOCKS = "[0-9a-f]" * 16 + "-*.lock"
_PROCESS = uuid.uuid4().hex[:16]


def this_command() -> str:
    return f"{_PROCESS}-{os.getpid()}"


def _in_root(name: str) -> cached_property[Path]:
    """A property of `Workspace`: the path of that file or folder in the work directory."""
    return cached_property(lambda workspace: workspace.root / name)


@dataclass(frozen=True)
class Workspace:
    """A work directory, and the folder that holds its caches."""

    root: Path
    caches: Path
    origin: "Origin | None" = None
    """Set on a remote worker, whose `root` is only a scratch folder: where it gets its data."""
    reading: bool = False
    """Set for a command that only reads. Then no database or experiment is created either."""

    artifacts = _in_root("artifacts")
    audits = _in_root("audits")
    commands = _in_root(COMMANDS)
    database = _in_root("mlflow.db")
    downloads = _in_root("data")
    fits = _in_root("fits")
    """Not a cache: a job that is requeued on another node resumes from it."""
    scorings = _in_root("scorings")
    splits = _in_root("splits")
    studies = _in_root("studies")
    weights = _in_root("weights")

    @classmethod
    def open(cls, root: Path | str, cache_dir: Path | None = None) -> Self:
        """The work directory, which is created if need be."""
        found = cls.find(root, cache_dir)
        try:
            if not found.exists:
                found._create()
        except OSError as error:
            raise _unusable(found.root, error) from None
        if cache_dir:
            _make_private(found.caches)
        return replace(found, reading=False)

    @classmethod
    def find(cls, root: Path | str, cache_dir: Path | None = None) -> Self:
        """The work directory, for reading. Nothing is created, so it may not exist."""
        root = Path(root).expanduser().resolve()
        try:
            number = _format(root)
        except OSError as error:
            raise _unusable(root, error) from None
        if number not in (None, FORMAT):
            raise UserError(
                f"{root} has format {number}, and this release reads format {FORMAT}. "
                "Upgrade fundus-harness, or pass another --workdir."
            )
        caches = root / "cache"
        if cache_dir:
            caches = cache_dir.expanduser().resolve() / f"fundus-harness-{getpass.getuser()}"
        return cls(root, caches, reading=True)

    @classmethod
    def temporary(cls) -> Self:
        """A private work directory that is deleted when this process ends."""
        root = tempfile.mkdtemp(prefix="fundus-harness-")
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        return cls.open(root)

    @property
    def exists(self) -> bool:
        return _format(self.root) is not None

    def _create(self) -> None:
        """Create it. An existing folder may hold other files, but not under the harness's names."""
        names = ("format", self.database.name, *FOLDERS)
        taken = next((name for name in names if _is_foreign(self.root / name)), None)
        if self.exists:  # another command has just created it
            return
        if taken:
            raise UserError(
                f"{self.root} is not a work directory, and has a {taken} of its own. "
                "Pass a new or empty folder as --workdir."
            )
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' images
        with atomic(self.root / "format") as scratch:
            scratch.write_text(f"{FORMAT}\n")

    def cache(self, stage: str) -> Path:
        """Where a stage keeps what can be computed again."""
        return self.caches / stage

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold locks that show that this command is running, which blocks `harness clean`."""
        from harness.storage.locks import locked

        name = f"{this_command()}.lock"
        with locked(self.commands / name), locked(self.cache(COMMANDS) / name):
            yield

    def is_in_use(self) -> bool:
        from harness.storage.locks import is_held

        folders = self.commands, self.cache(COMMANDS)
        return any(is_held(lock) for folder in folders for lock in folder.glob(COMMAND_LOCKS))

    def portable(self, path: Path) -> Path:
        """The path relative to `root` if it is inside, so that it survives moving the directory."""
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def run_files(self, run_id: str) -> Path:
        """Where the embedded MLflow keeps a run's artifacts."""
        return self.artifacts / run_id / "artifacts"

    def cases(self, key: str) -> Path:
        return self.root / "cases" / f"{key}.json"

    def predictions(self, run_id: str) -> Path:
        return self.root / "predictions" / f"{run_id}.csv"


def _format(root: Path) -> int | None:
    """The folder's format number, or None if it is not a work directory."""
    text = marker.read_bytes().strip() if (marker := root / "format").is_file() else b""
    return int(text) if text.isdigit() else None


def _is_foreign(path: Path) -> bool:
    """Whether the path holds a file of the user's.

    Files copied from another work directory don't count. They have a hash in their path.
    """
    files = (one for one in path.rglob("*") if not one.is_dir())
    keyless = (not re.search("[0-9a-f]{8}", str(one.relative_to(path))) for one in files)
    return any(keyless) if path.is_dir() else path.exists()


def _unusable(root: Path, error: OSError) -> UserError:
    return UserError(f"Can't use {root} as the work directory: {error.strerror}.")


def _make_private(folder: Path) -> None:
    """Scratch space is often open to all, and the caches hold patients' images."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Can't use {folder.parent} for caches: {error.strerror}.") from None
    if sys.platform != "win32" and folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user. Pass another --cache-dir.")

"""The work directory, which holds all state."""

import getpass
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.errors import UserError
from harness.stores.files import atomic

if TYPE_CHECKING:
    from harness.stores.origin import Origin

DEFAULT_WORKDIR = Path(".harness")
FORMAT = 1
COMMANDS = "commands"
_PROCESS = uuid.uuid4().hex[:16]


def this_command() -> str:
    return f"{_PROCESS}-{os.getpid()}"


@dataclass(frozen=True)
class Workspace:
    root: Path
    caches: Path
    origin: "Origin | None" = None
    """Set on a node that has only a scratch folder, and gets all else from there."""

    @classmethod
    def open(cls, root: Path | str, cache_dir: Path | None = None) -> Self:
        root = Path(root).expanduser().resolve()
        marker = root / "format"
        try:
            if not marker.exists():
                root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' images
                with atomic(marker) as scratch:
                    scratch.write_text(f"{FORMAT}\n")
            found = marker.read_text().strip()
        except OSError as error:
            raise UserError(f"Can't use {root} as the work directory: {error.strerror}.") from None
        if found != str(FORMAT):
            raise UserError(
                f"{root} has format {found}, and this release reads format {FORMAT}. "
                "Upgrade fundus-harness, or pass another --workdir."
            )
        return cls(root, _private(cache_dir) if cache_dir else root / "cache")

    def cache(self, stage: str) -> Path:
        """Where a stage keeps what can be computed again."""
        return self.caches / stage

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Show that this command is alive, and keep `harness clean` away."""
        from harness.stores.locks import locked

        with ExitStack() as stack:
            for folder in self.commands, self.cache(COMMANDS):
                stack.enter_context(locked(folder / f"{this_command()}.lock"))
            yield

    def is_in_use(self) -> bool:
        from harness.stores.locks import is_held

        folders = self.commands, self.cache(COMMANDS)
        return any(is_held(lock) for folder in folders for lock in folder.glob("*.lock"))

    def portable(self, path: Path) -> Path:
        """The form to store, which `root / path` undoes even if the work directory has moved."""
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    @property
    def commands(self) -> Path:
        return self.root / COMMANDS

    @property
    def fits(self) -> Path:
        """Not a cache: a job that is requeued on another node resumes from it."""
        return self.root / "fits"

    @property
    def weights(self) -> Path:
        return self.root / "weights"

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def downloads(self) -> Path:
        return self.root / "data"

    @property
    def splits(self) -> Path:
        return self.root / "splits"

    @property
    def audits(self) -> Path:
        return self.root / "audits"

    @property
    def studies(self) -> Path:
        return self.root / "studies"

    @property
    def scorings(self) -> Path:
        return self.root / "scorings"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    def run_files(self, run_id: str) -> Path:
        """Where the embedded MLflow keeps a run's artifacts."""
        return self.artifacts / run_id / "artifacts"

    def cases(self, key: str) -> Path:
        return self.root / "cases" / f"{key}.json"

    def predictions(self, run_id: str) -> Path:
        return self.root / "predictions" / f"{run_id}.csv"


def _private(cache_dir: Path) -> Path:
    """Scratch space is often open to all, and the caches hold patients' images."""
    folder = cache_dir.expanduser().resolve() / f"fundus-harness-{getpass.getuser()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Can't use {cache_dir} for caches: {error.strerror}.") from None
    if sys.platform != "win32" and folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user. Pass another --cache-dir.")
    return folder

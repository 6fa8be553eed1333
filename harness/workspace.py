"""The work directory, which holds all state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.errors import UserError
from harness.stores.files import atomic

DEFAULT_WORKDIR = Path(".harness")
FORMAT = 1


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, root: Path | str) -> Self:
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
        return cls(root)

    def cache(self, stage: str) -> Path:
        """Where a stage keeps what can be computed again."""
        return self.root / "cache" / stage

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

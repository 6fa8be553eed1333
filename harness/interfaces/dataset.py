"""A dataset lists examples and names the task."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from harness.errors import UserError
from harness.interfaces.component import Component
from harness.interfaces.task import Task

Part = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Example:
    """One image of a dataset, with its labels."""

    id: str
    """Unique within the dataset."""
    path: Path | None
    """None for a row whose image is absent."""
    targets: tuple[float, ...]
    """One for each label of the task: 1, 0, or NaN where unknown."""
    part: Part | None = None
    """The official part. If no example is in `validation`, that part is taken out of `train`."""
    patient: str | None = None
    source: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """What a dataset finds in its folder: the task and the examples."""

    task: Task
    examples: Sequence[Example]
    unlisted: Sequence[Path] = ()
    """Images that have no row."""


class Dataset(Component):
    """A reader of one layout of images and labels."""

    kind = "dataset"
    synthetic: ClassVar[bool] = False
    """Whether the images are drawn. Every result says so."""

    @abstractmethod
    def read(self, folder: Path) -> Listing:
        """List the examples in `folder`, without writing to it."""

    def unpack(self, folder: Path, cache: Path) -> Path:
        """The folder to read. Data that is still in an archive may be extracted into `cache`."""
        return folder

    def addresses(self) -> list[str]:
        """The URLs that `fetch` needs, so that a machine without a network can say so at once."""
        return []

    def fetch(self, folder: Path) -> None:
        """Put the data into the empty `folder`. Called once, if the user names no data folder."""
        raise UserError(f"Pass the folder that holds the {self.title} data with --data DIR.")

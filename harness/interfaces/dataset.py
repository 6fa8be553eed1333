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
    """The image file, or None if the labels list an image that is missing."""
    targets: tuple[float, ...]
    """One for each label of the task: 1, 0, or NaN where unknown."""
    part: Part | None = None
    """Its part in the dataset's official split, if there is one.

    If no example is in `validation`, the harness takes that part out of `train`.
    """
    patient: str | None = None
    source: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """The result of `Dataset.read`: the task and the examples."""

    task: Task
    examples: Sequence[Example]
    unlisted: Sequence[Path] = ()
    """Image files that the labels don't mention."""


class Dataset(Component):
    """A reader for one dataset's folder of images and labels."""

    kind = "dataset"
    synthetic: ClassVar[bool] = False
    """Whether the images are generated, and not photographs. Results are then marked as such."""

    @abstractmethod
    def read(self, folder: Path) -> Listing:
        """List the examples in `folder`, without writing to it."""

    def unpack(self, folder: Path, cache: Path) -> Path:
        """Return the folder to pass to `read`. Archives may be extracted into `cache` first."""
        return folder

    def addresses(self) -> list[str]:
        """The URLs that `fetch` downloads. They are probed first, so an offline run fails early."""
        return []

    def fetch(self, folder: Path) -> None:
        """Put the data into the empty `folder`. Called once, if the user names no data folder."""
        raise UserError(f"Pass the folder that holds the {self.title} data with --data DIR.")

"""How a worker on another node gets data, without the data folder or the work directory."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array
from harness.storage.files import Files


class Origin(Files, Protocol):
    """A worker's view of the machine that runs the command.

    It serves preprocessed images and features. Its `Files` are the trained weights and checkpoints.
    """

    def images(self, steps: Sequence[Preprocessor], size: int, digests: Sequence[str]) -> Array: ...

    def stored_features(self, store: str, keys: Sequence[str]) -> list[str]:
        """Those of the keys for which it has features."""

    def features(self, store: str, keys: Sequence[str]) -> Mapping[str, Array]: ...

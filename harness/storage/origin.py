"""What a node that has neither the data folder nor the work directory can ask for."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array
from harness.storage.files import Files


class Origin(Files, Protocol):
    """The machine that runs the command. Its files are the trained weights and checkpoints."""

    def images(self, steps: Sequence[Preprocessor], size: int, digests: Sequence[str]) -> Array: ...

    def stored_features(self, store: str, keys: Sequence[str]) -> list[str]:
        """Those of the keys that it has."""

    def features(self, store: str, keys: Sequence[str]) -> Mapping[str, Array]: ...

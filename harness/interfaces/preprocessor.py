"""Preprocessing is the same for every part, and its result is stored."""

from abc import abstractmethod

from harness.interfaces.component import Component
from harness.interfaces.task import Image


class Preprocessor(Component):
    """A fixed change of every image, such as a crop."""

    kind = "preprocessor"

    @abstractmethod
    def apply(self, image: Image, size: int) -> Image:
        """One step. Whatever the last step returns is then stretched to `size` x `size`."""

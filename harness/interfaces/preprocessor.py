"""Preprocessing is the same for every part, and its result is stored."""

from abc import abstractmethod

from harness.interfaces.component import Component
from harness.interfaces.task import Image


class Preprocessor(Component):
    """A deterministic step applied to every image, such as a crop. Its result is cached."""

    kind = "preprocessor"

    @abstractmethod
    def apply(self, image: Image, size: int) -> Image:
        """Return the processed image, in any size.

        `size` is the recipe's `image_size`. After the last step, the harness stretches the image
        to `size` x `size`.
        """

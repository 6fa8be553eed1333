"""The augmentation interface."""

from abc import abstractmethod
from typing import Any

from harness.interfaces.component import Component


class Augmentation(Component):
    """A policy of random transforms, applied to training images only."""

    kind = "augmentation"

    @abstractmethod
    def transforms(self) -> list[Any]:
        """A list of albumentations transforms, which must keep the image's size.

        The harness seeds them for each sample.
        """

"""Augmentation touches training draws only."""

from abc import abstractmethod
from typing import Any

from harness.interfaces.component import Component


class Augmentation(Component):
    """A random change of training images."""

    kind = "augmentation"

    @abstractmethod
    def transforms(self) -> list[Any]:
        """albumentations transforms that keep the image's size. The harness seeds them per draw."""

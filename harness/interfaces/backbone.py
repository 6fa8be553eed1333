"""A backbone turns images into features."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from harness.interfaces.component import Component


class Features(NamedTuple):
    map: Tensor
    """[batch, channels, rows, columns]"""
    summary: Tensor
    """[batch, width]: the whole image in one vector, such as the map's mean."""


class BackboneNetwork(nn.Module, ABC):
    @abstractmethod
    def forward(self, images: Tensor) -> Features:
        """From RGB in 0..1, [batch, 3, size, size]. Normalising it is this network's job."""

    def blocks(self) -> list[list[nn.Parameter]]:
        """The parameters from input to output, in the units that fine-tuning unfreezes."""
        return [list(self.parameters())]


class Backbone(Component):
    kind = "backbone"

    @abstractmethod
    def build(self, image_size: int) -> BackboneNetwork:
        """The network with its starting weights."""

    def weights_key(self) -> str:
        """Fetch the starting weights and return a hash of them, or raise MissingWeightsError."""
        return ""

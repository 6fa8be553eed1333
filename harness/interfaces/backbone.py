"""A backbone turns images into features."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from torch import Tensor, nn

from harness.interfaces.component import Component


class Features(NamedTuple):
    """A backbone's output for a batch: a spatial map, and one vector for each image."""

    map: Tensor
    """[batch, channels, rows, columns]"""
    summary: Tensor
    """[batch, width]: the whole image in one vector, such as the map's mean."""


class BackboneNetwork(nn.Module, ABC):
    """The torch module that a `Backbone` builds."""

    size_step: int | None = None
    """Set it if the network also takes smaller images, whose size is a multiple of this."""
    drop_tokens: float | None = None
    """Set it to 0 if the network can skip patches. The harness then sets the share for training."""

    @abstractmethod
    def forward(self, images: Tensor) -> Features:
        """From RGB in 0..1, [batch, 3, size, size]. Normalising it is this network's job."""

    def blocks(self) -> list[list[nn.Parameter]]:
        """The parameters from input to output, in the units that fine-tuning unfreezes."""
        return [list(self.parameters())]

    def cam_layer(self) -> nn.Module | None:
        """For Grad-CAM: a layer whose output is a map, on the way to both map and summary."""
        return None


class Backbone(Component):
    """A feature extractor, which is usually pretrained."""

    kind = "backbone"

    @abstractmethod
    def build(self, image_size: int) -> BackboneNetwork:
        """The network with its starting weights."""

    def blank(self) -> Self:
        """The same network without fetching any weights, for a saved model to fill."""
        return self

    def weights_key(self) -> str:
        """Fetch the starting weights and return a hash of them, or raise MissingWeightsError."""
        return ""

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
    """Set this if the network also accepts smaller images, whose size is a multiple of it."""
    drop_tokens: float | None = None
    """The fraction of patches to drop in training, or None if the network can't drop any.

    Set it to 0 to declare support. The harness then updates it before each epoch.
    """

    @abstractmethod
    def forward(self, images: Tensor) -> Features:
        """The features of RGB images in 0..1, [batch, 3, size, size].

        The network must apply its own mean and standard deviation.
        """

    def blocks(self) -> list[list[nn.Parameter]]:
        """All parameters, grouped into blocks from input to output.

        Fine-tuning unfreezes whole blocks, and layer decay gives each its own learning rate.
        """
        return [list(self.parameters())]

    def cam_layer(self) -> nn.Module | None:
        """The layer for Grad-CAM, or None. It outputs a map that `map` and `summary` depend on."""
        return None


class Backbone(Component):
    """A feature extractor, which is usually pretrained."""

    kind = "backbone"

    @abstractmethod
    def build(self, image_size: int) -> BackboneNetwork:
        """Build the network and load its starting weights."""

    def blank(self) -> Self:
        """A copy that builds without pretrained weights. It is used to load a saved model."""
        return self

    def weights_key(self) -> str:
        """Fetch the starting weights and return their hash, which is part of cache keys.

        Raise MissingWeightsError if they are unavailable.
        """
        return ""

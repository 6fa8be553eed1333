"""Small components that exercise what the interfaces must be able to carry."""

import numpy as np
import torch
from torch import nn

from harness.hooks import hookimpl
from harness.interfaces.backbone import Backbone, BackboneNetwork, Features
from harness.interfaces.head import Branch, Head, HeadNetwork
from harness.interfaces.sampler import Draws, Sampler
from harness.plugin import Preprocessor

IMAGES_SEEN = []


class PatchNetwork(BackboneNetwork):
    def __init__(self, channels):
        super().__init__()
        self.low, self.high = nn.Conv2d(3, channels, 4, 4), nn.Conv2d(channels, channels, 1)

    def forward(self, images):
        IMAGES_SEEN.append(len(images))
        found = self.high(torch.relu(self.low(images * 4 - 1.5)))
        return Features(found, torch.cat([found.mean((2, 3)), found.amax((2, 3))], 1))

    def blocks(self):
        return [list(self.low.parameters()), list(self.high.parameters())]


class Patches(Backbone):
    name = "toy-patches"
    searched = False
    channels: int = 16

    def build(self, image_size):
        return PatchNetwork(self.channels)


class SpyNetwork(HeadNetwork):
    """Two branches, a label mask, and a counter that changes at each epoch's end."""

    def __init__(self, shapes, weight, diverge):
        super().__init__()
        self.weight, self.diverge, self.saw_targets = weight, diverge, set()
        self.layers = nn.ModuleList(
            nn.Linear(shapes.features[0].summary, shapes.outputs) for _ in range(2)
        )
        self.register_buffer("epochs", torch.zeros(()))

    def forward(self, inputs):
        self.saw_targets.add((self.training, inputs.targets is not None))
        first, second = (layer(inputs.features[0].summary) for layer in self.layers)
        scored = torch.ones_like(first, dtype=torch.bool)
        scored[:, 0] = False
        first = first * torch.nan if self.diverge else first
        return [Branch(first, self.weight, scored), Branch(second + self.epochs, 1 - self.weight)]

    def end_epoch(self):
        self.epochs += 1


class Spy(Head):
    name = "toy-spy"
    searched = False
    weight: float = 0.75
    diverge: bool = False

    def build(self, shapes):
        return SpyNetwork(shapes, self.weight, self.diverge)


class Blender(Sampler):
    name = "toy-blender"
    searched = redraws = False
    overshoot: int = 0

    def draw(self, data, rng):
        index = np.arange(len(data.targets))
        return Draws(index, index[::-1] + self.overshoot, np.full(len(index), 0.25))


class Blank(Preprocessor):
    name = "toy-blank"

    def apply(self, image, size):
        return image * 0


@hookimpl
def harness_components():
    return [Patches, Spy, Blender, Blank]

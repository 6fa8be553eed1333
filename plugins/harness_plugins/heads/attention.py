import torch
from pydantic import Field
from torch import Tensor, nn

from harness.plugin import Choice, Head, HeadInputs, HeadNetwork, HeadShapes
from harness_plugins.heads.linear import LinearNetwork


class AttentionPooling(Head):
    """The linear head, plus a pooling of the map for each label, which finds small lesions."""

    name = "attention"
    citation = "After Ilse, Tomczak and Welling 2018"
    any_size = True
    space = {"dropout": Choice(0.2, 0.0, 0.5)}

    dropout: float = Field(0.2, ge=0, lt=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return AttentionNetwork(shapes, self.dropout)


class AttentionNetwork(LinearNetwork):
    """Attention pooling over the feature map, and then a linear layer."""

    def __init__(self, shapes: HeadShapes, dropout: float) -> None:
        [features] = shapes.features
        super().__init__(features.summary, shapes, dropout)
        # At each place and for each label: how much to look there, and the evidence there.
        self.places = nn.Linear(features.channels, 2 * shapes.outputs, bias=False)
        self.places.weight.data.mul_(0.1)

    def forward(self, inputs: HeadInputs) -> Tensor:
        tokens = inputs.features[0].map.permute(0, 2, 3, 1).flatten(1, 2)  # [batch, places, width]
        looks, evidence = self.places(tokens).float().chunk(2, dim=2)  # [batch, places, labels]
        return super().forward(inputs) + torch.sum(looks.softmax(dim=1) * evidence, dim=1)

from pydantic import Field
from torch import Tensor, nn

from harness.plugin import Choice, Head, HeadInputs, HeadNetwork, HeadShapes


class Linear(Head):
    """One linear layer on the backbone's pooled features."""

    name = "linear"
    reads_maps = False
    any_size = True
    space = {"dropout": Choice(0.2, 0.0, 0.5)}

    dropout: float = Field(0.0, ge=0, lt=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return LinearNetwork(shapes.features[0].summary, shapes, self.dropout)


class LinearNetwork(HeadNetwork):
    """One linear layer on the pooled features."""

    def __init__(self, width: int, shapes: HeadShapes, dropout: float) -> None:
        super().__init__()
        self.dropout, self.out = nn.Dropout(dropout), nn.Linear(width, shapes.outputs)
        self.out.bias.data.copy_(shapes.prior)
        self.out.weight.data.mul_(0.1)

    def forward(self, inputs: HeadInputs) -> Tensor:
        logits: Tensor = self.out(self.dropout(inputs.features[0].summary))
        return logits

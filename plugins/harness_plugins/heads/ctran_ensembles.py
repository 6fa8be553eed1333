"""The four ways in which the paper joins two backbones under C-Tran."""

from typing import Literal

from pydantic import Field
from torch import nn

from harness.plugin import Branch, Choice, HeadInputs, HeadNetwork, HeadShapes, Range
from harness_plugins.heads.ctran import CTran, CTranNetwork
from harness_plugins.heads.encoder import ENCODER_SPACE


class EnsembleVariant1(CTran):
    """Two C-Tran paths trained jointly, with probabilities and losses weighted a and 1 - a.

    Section 4.3.1, equations 4 and 5.
    """

    name = "ev1"
    backbones = 2
    space = ENCODER_SPACE | {"a": Range(0.2, 0.8)}

    a: float = Field(0.6, ge=0, le=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return TwoPaths(self, shapes)


class TwoPaths(HeadNetwork):
    """A network for each of two backbones, with their outputs weighted by a and b."""

    def __init__(self, head: EnsembleVariant1, shapes: HeadShapes) -> None:
        super().__init__()
        self.weights = head.a, 1 - head.a
        self.paths = nn.ModuleList(CTranNetwork(head, shapes, encoded=[i]) for i in range(2))

    def forward(self, inputs: HeadInputs) -> list[Branch]:
        return [Branch(path(inputs), w) for path, w in zip(self.paths, self.weights, strict=True)]


class EnsembleVariant2(CTran):
    """One encoder over both backbones' tokens. Section 4.3.2."""

    name = "ev2"
    backbones = 2

    heads: int = Field(8, ge=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return CTranNetwork(self, shapes, encoded=[0, 1])


class IECTe(EnsembleVariant2):
    """Iterative Expansion C-Tran Ensembler: variant 2, with its input appended after each layer.

    Section 4.5.1. The text appends the tokens; the authors' runs append their mean.
    """

    name = "iecte"
    space = ENCODER_SPACE | {"append": Choice("mean", "tokens")}

    append: Literal["tokens", "mean"] = "tokens"

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return CTranNetwork(self, shapes, encoded=[0, 1], appended=[0, 1], append=self.append)


class IeECT(IECTe):
    """Iterative Ensemble Expansion C-Tran: the first backbone is encoded, the second appended.

    Section 4.5.2.
    """

    name = "ieect"

    layers: int = Field(
        12, ge=2, le=1000, description="The second backbone joins after the first layer"
    )
    space = IECTe.space | {"layers": Choice(2, 3, 6, 12)}

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return CTranNetwork(self, shapes, encoded=[0], appended=[1], append=self.append)

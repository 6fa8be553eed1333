import torch
from pydantic import Field
from torch import Tensor, nn

from harness.plugin import Branch, HeadInputs, HeadNetwork, HeadShapes
from harness_plugins.heads.encoder import Encoder, LabelReadOut, TransformerHead
from harness_plugins.papers import MURED


class MaskedCTran(TransformerHead):
    """The original C-Tran: map tokens and label embeddings, with some labels shown in training.

    The map is projected only if `width` differs from its channels.
    """

    name = "ctran-masked"
    citation = f"Lanchantin and others 2021; {MURED}"
    tasks = ("multi-label",)

    layers: int = Field(3, ge=1, le=1000)
    most_revealed: float = Field(0.75, ge=0, lt=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return MaskedNetwork(self, shapes)


class MaskedNetwork(HeadNetwork):
    """C-Tran's network, with some labels revealed to it in training."""

    def __init__(self, head: MaskedCTran, shapes: HeadShapes) -> None:
        super().__init__()
        channels, width = shapes.features[0].channels, head.width
        self.most_revealed = int(head.most_revealed * shapes.outputs)
        self.project = nn.Identity() if channels == width else nn.Linear(channels, width)
        self.labels = nn.Parameter(torch.randn(shapes.outputs, width))
        self.states = nn.Parameter(torch.randn(2, width))  # negative, positive; unknown adds 0
        self.norm = nn.LayerNorm(width)
        self.encoder = Encoder(head)
        self.read_out = LabelReadOut(width, shapes)

    def forward(self, inputs: HeadInputs) -> list[Branch]:
        places = self.project(inputs.features[0].map.permute(0, 2, 3, 1).flatten(1, 2))
        labels, scored = self.labels.expand(places.shape[0], -1, -1), None
        if inputs.targets is not None:
            revealed = self._reveal(inputs.targets)
            state = torch.lerp(*self.states, inputs.targets.nan_to_num()[:, :, None])  # type: ignore[call-overload]
            labels, scored = labels + revealed[:, :, None] * state, ~revealed
        z = self.encoder(self.norm(torch.cat([labels, places], dim=1)))
        return [Branch(self.read_out(z[:, : len(self.labels)]), scored=scored)]

    def _reveal(self, targets: Tensor) -> Tensor:
        """A mask [batch, labels] that picks a random number of each image's known labels."""
        count = torch.randint(self.most_revealed + 1, (len(targets), 1), device=targets.device)
        return (torch.rand_like(targets).argsort(dim=1) < count) & ~targets.isnan()

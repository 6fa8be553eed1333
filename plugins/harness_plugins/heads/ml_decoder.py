import torch
from pydantic import Field
from torch import Tensor, nn

from harness.plugin import Choice, Head, HeadInputs, HeadNetwork, HeadShapes
from harness_plugins.heads.encoder import LabelReadOut


class MLDecoder(Head):
    """A fixed random query for each label attends to the map. Queries don't attend to each other.

    Fundus sets have few labels, so we leave out the paper's grouping of them.
    """

    name = "ml-decoder"
    citation = "Ridnik and others 2023"
    any_size = True
    space = {"width": Choice(128, 64, 256)}
    reduced = {"quick": {"width": 128}, "smoke": {"width": 32}}

    width: int = Field(768, ge=8, le=2**15, multiple_of=8)
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return DecoderNetwork(shapes, self.width, self.dropout)


class DecoderNetwork(HeadNetwork):
    """ML-Decoder's network: fixed queries that attend to the feature map."""

    queries: Tensor

    def __init__(self, shapes: HeadShapes, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("queries", torch.randn(1, shapes.outputs, width))
        self.embed = nn.Sequential(nn.Linear(shapes.features[0].channels, width), nn.ReLU())
        self.attend = nn.MultiheadAttention(width, 8, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.read_out = LabelReadOut(width, shapes)

    def forward(self, inputs: HeadInputs) -> Tensor:
        tokens = self.embed(inputs.features[0].map.permute(0, 2, 3, 1).flatten(1, 2))
        z = self.queries.expand(tokens.shape[0], -1, -1)  # [batch, labels, width]
        z = self.norms[0](z + self.dropout(self.attend(z, tokens, tokens)[0]))
        z = self.norms[1](z + self.dropout(self.feed_forward(z)))
        logits: Tensor = self.read_out(z)
        return logits

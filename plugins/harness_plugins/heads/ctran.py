from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from harness.plugin import HeadInputs, HeadNetwork, HeadShapes
from harness_plugins.heads.encoder import Encoder, LabelReadOut, TransformerHead

GRID = 8


class CTran(TransformerHead):
    """C-Tran: a transformer over one token for each label, made from the pooled features.

    Section 4.2. The positional encoding is taken on an 8 x 8 grid, not on every pixel.
    """

    name = "ctran"
    reads_maps = False

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return CTranNetwork(self, shapes, encoded=[0])


def positional_encoding(grid: int, width: int) -> Tensor:
    """Equation 1, [grid * grid, width]."""
    i, j = torch.cartesian_prod(torch.arange(grid), torch.arange(grid)).T[:, :, None]
    k = torch.arange(width)
    wavelength = 10000 ** (2 * k / width)
    return torch.where(k % 2 == 0, torch.sin(i / wavelength), torch.cos(j / wavelength))


class CTranNetwork(HeadNetwork):
    """C-Tran's network: algorithms 1 and 3.

    Variants differ in which backbones' tokens are `encoded`, and which `appended` after each layer.
    """

    table: Tensor

    def __init__(
        self,
        head: TransformerHead,
        shapes: HeadShapes,
        encoded: Sequence[int],
        appended: Sequence[int] = (),
        append: Literal["tokens", "mean"] = "tokens",
    ) -> None:
        super().__init__()
        self.encoded, self.appended, self.append = encoded, appended, append
        self.labels = shapes.outputs
        self.to_tokens = nn.ModuleDict(
            {
                str(backbone): nn.Sequential(
                    nn.Linear(shapes.features[backbone].summary, head.width),
                    nn.Linear(head.width, self.labels * head.width),
                    nn.Unflatten(1, (self.labels, head.width)),
                )
                for backbone in sorted({*encoded, *appended})
            }
        )
        self.register_buffer("table", positional_encoding(GRID, head.width), persistent=False)
        self.reduce_table = nn.Linear(GRID * GRID, self.labels * len(encoded), bias=False)
        self.encoder = Encoder(head)
        self.read_out = LabelReadOut(head.width, shapes)

    def forward(self, inputs: HeadInputs) -> Tensor:
        summaries = [features.summary for features in inputs.features]
        # [batch, labels, width] for each backbone
        tokens = {int(i): layer(summaries[int(i)]) for i, layer in self.to_tokens.items()}
        z = torch.cat([tokens[backbone] for backbone in self.encoded], dim=1)  # equation 6
        expansion = None
        if self.appended:
            expansion = torch.cat([tokens[backbone] for backbone in self.appended], dim=1)
            expansion = expansion.mean(dim=1, keepdim=True) if self.append == "mean" else expansion
        encoded = self.encoder(z + self.reduce_table(self.table.T).T, expansion)  # equation 2
        by_backbone = encoded[:, : z.shape[1]].unflatten(1, (-1, self.labels))
        logits: Tensor = self.read_out(by_backbone.mean(dim=1))
        return logits

"""What the transformer heads share: the encoder, its iterative expansion, and the read-out."""

from typing import Any, Self

import torch
from pydantic import Field, model_validator
from timm.layers.attention import Attention
from torch import Tensor, nn

from harness.plugin import Choice, Fidelity, Head, HeadShapes, Space, fused_attention
from harness_plugins.papers import HYBRID

ENCODER_SPACE: Space = {"layers": Choice(2, 1, 3, 6, 12), "width": Choice(64, 128, 192)}
NARROWER: dict[Fidelity, dict[str, Any]] = {
    "quick": {"width": 128, "feed_forward": 256},
    "smoke": {"width": 32, "feed_forward": 64, "layers": 2},
}


class TransformerHead(Head):
    """The base of heads with a transformer encoder, and its sizes."""

    citation = HYBRID
    space = ENCODER_SPACE
    reduced = NARROWER

    width: int = Field(960, ge=2, le=2**15)
    layers: int = Field(6, ge=1, le=1000)
    heads: int = Field(4, ge=1)
    feed_forward: int = Field(2048, ge=1, le=2**20)
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        return self


class EncoderLayer(nn.Module):
    """A post-norm transformer layer with ReLU, on tokens [batch, tokens, width]."""

    def __init__(self, head: TransformerHead) -> None:
        super().__init__()
        self.attend = Attention(head.width, head.heads, qkv_bias=True, proj_drop=head.dropout)
        self.attend.fused_attn = fused_attention()  # type: ignore[misc]
        self.feed_forward = nn.Sequential(
            nn.Linear(head.width, head.feed_forward),
            nn.ReLU(),
            nn.Linear(head.feed_forward, head.width),
            nn.Dropout(head.dropout),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(head.width) for _ in range(2))

    def forward(self, z: Tensor) -> Tensor:
        z = self.norms[0](z + self.attend(z))
        out: Tensor = self.norms[1](z + self.feed_forward(z))
        return out


class Encoder(nn.Module):
    """A stack of transformer layers."""

    def __init__(self, head: TransformerHead) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(head) for _ in range(head.layers))

    def forward(self, z: Tensor, expansion: Tensor | None = None) -> Tensor:
        """Equation 8: `expansion` is appended to the output of every layer."""
        for layer in self.layers:
            z = layer(z) if expansion is None else torch.cat([layer(z), expansion], dim=1)
        return z


class LabelReadOut(nn.Module):
    """The output layer: each label's logit is a linear function of its own token. Equation 3."""

    def __init__(self, width: int, shapes: HeadShapes) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shapes.outputs, width) * 0.1 / width**0.5)
        self.bias = nn.Parameter(shapes.prior.clone())

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens * self.weight).sum(dim=2) + self.bias

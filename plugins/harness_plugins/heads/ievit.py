from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from harness.plugin import HeadInputs, HeadNetwork, HeadShapes, Image, UserError
from harness_plugins.heads.encoder import NARROWER, Encoder, TransformerHead
from harness_plugins.heads.patches import PatchEmbedding, draw_layout, grid, rings


class IEViT(TransformerHead):
    """A vision transformer that appends the backbone's image embedding after every layer.

    Section 4.4. The paper's MLP reads every token; the pooled read-out reads the class token, the
    mean patch and the image embedding, and is far smaller.
    """

    name = "ievit"
    reads_image = True
    reduced = {
        "quick": NARROWER["quick"] | {"read_out": "pooled"},
        "smoke": NARROWER["smoke"] | {"patch": 16},
    }

    layers: int = Field(12, ge=1, le=1000)
    feed_forward: int = Field(1024, ge=1, le=2**20)
    patch: Literal[8, 16, 32, 64] = 32
    read_out: Literal["flatten", "pooled"] = "flatten"

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return IEViTNetwork(self, shapes, grid(shapes.image_size, self.patch))


class IEViTUnequal(IEViT):
    """IEViT with patches that shrink towards the centre. Section 4.4.1."""

    name = "ievit-unequal"

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return IEViTNetwork(self, shapes, rings(shapes.image_size, self.patch))


class IEViTNetwork(HeadNetwork):
    """A transformer on image patches, to which each layer appends the backbone's token."""

    slots: Tensor
    """The patches that have a position embedding and read-out weights of their own."""

    def __init__(self, head: IEViT, shapes: HeadShapes, slots: Tensor) -> None:
        super().__init__()
        if shapes.image_size % head.patch:
            raise UserError(
                f"The {head.name} head needs an image_size that is a multiple of its patch, "
                f"{head.patch}; got {shapes.image_size}."
            )
        self.pooled = head.read_out == "pooled"
        self.register_buffer("slots", slots, persistent=False)
        self.embed_patches = PatchEmbedding(head.patch, head.width)
        self.embed_patches.arrange(slots)
        self.embed_image = nn.Linear(shapes.features[0].channels, head.width)
        self.class_token = nn.Parameter(torch.randn(1, 1, head.width) * 0.02)
        self.positions = nn.Parameter(torch.randn(len(slots), head.width) * 0.02)
        self.encoder = Encoder(head)
        read = 3 if self.pooled else 1 + len(slots) + head.layers
        self.hidden = nn.Linear(read * head.width, head.feed_forward)
        self.activate = nn.Sequential(nn.GELU(), nn.Dropout(head.dropout))
        self.out = nn.Linear(head.feed_forward, shapes.outputs)
        self.out.bias.data.copy_(shapes.prior)

    def layout(self) -> Tensor:
        return self.slots

    def patch_tokens(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.embed_patches(images)
        return tokens + self.positions  # equation 7

    def by_slot(self, tokens: Tensor) -> Tensor:
        return tokens

    def forward(self, inputs: HeadInputs) -> Tensor:
        x_img = self.embed_image(inputs.features[0].map.amax(dim=(2, 3)))[:, None]
        patches = self.patch_tokens(inputs.images)  # [batch, N, width]
        z = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], dim=1)
        z = self.encoder(z, x_img)  # [batch, 1 + N + layers, width]
        first, patches, appended = z.tensor_split([1, 1 + patches.shape[1]], dim=1)
        patches = self.by_slot(patches)
        if self.pooled:
            patches, appended = patches.mean(dim=1, keepdim=True), appended[:, -1:]
        read = torch.cat([first, patches, appended], dim=1).flatten(1)
        logits: Tensor = self.out(self.activate(self.hidden(read)))
        return logits

    def pictures(self, image: Image) -> dict[str, Image]:
        return {"patches": draw_layout(image, self.layout())}

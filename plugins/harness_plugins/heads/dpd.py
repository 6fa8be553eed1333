import torch
from pydantic import Field
from torch import Tensor, nn

from harness.plugin import Choice, HeadNetwork, HeadShapes
from harness_plugins.heads.encoder import ENCODER_SPACE
from harness_plugins.heads.ievit import IEViT, IEViTNetwork
from harness_plugins.heads.patches import grid


class IEViTDynamic(IEViT):
    """IEViT with the Dynamic Patch Decomposer, which splits the patches that prove important.

    Section 4.4.2. So that the importance weights get a gradient, a patch's tokens are scaled by
    w_i / w_avg. The layout is worked out afresh after each epoch, so patches also merge again.
    """

    name = "ievit-dpd"
    space = ENCODER_SPACE | {"k": Choice(12.0, 4.0, 1.0, 24.0)}
    reduced = {
        "quick": IEViT.reduced["quick"] | {"max_tokens": 200},
        "smoke": IEViT.reduced["smoke"] | {"max_tokens": 40},
    }

    k: float = Field(12.0, ge=0)
    max_tokens: int = Field(528, ge=1, description="No split may take the patch count past this")

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return DynamicNetwork(self, shapes)


def new_sides(relative_weights: Tensor, side: int, k: float, max_tokens: int) -> Tensor:
    """Each patch's new side: NPD = side * (w_avg / w_i) ** k, at the nearest factor of `side`.

    The patches with the largest weights split first, until `max_tokens` is reached.
    """
    factors = torch.tensor([f for f in range(side, 0, -1) if side % f == 0])
    npd = (side * relative_weights.cpu().double() ** -k).clamp(max=side)
    sides = factors[(npd[:, None] - factors).abs().argmin(dim=1)]
    spare = max(0, max_tokens - len(sides))
    for patch in relative_weights.argsort(descending=True, stable=True).tolist():
        affordable = factors[(side // factors) ** 2 - 1 <= spare]
        sides[patch] = max(int(sides[patch]), int(affordable.min()))
        spare -= (side // int(sides[patch])) ** 2 - 1
    return sides


class DynamicNetwork(IEViTNetwork):
    """IEViT's network, with a patch layout that the Dynamic Patch Decomposer learns."""

    sides: Tensor
    """The side of the pieces into which each slot is now split."""

    def __init__(self, head: IEViTDynamic, shapes: HeadShapes) -> None:
        super().__init__(head, shapes, grid(shapes.image_size, head.patch))
        self.settings = head
        self.importance = nn.Parameter(torch.zeros(len(self.slots)))
        self.register_buffer("sides", self.slots[:, 2].clone())
        self._arrange()
        self.register_load_state_dict_post_hook(DynamicNetwork._arrange)  # type: ignore[no-untyped-call]

    def _arrange(self, *_: object) -> None:
        self.embed_patches.arrange(self.layout())
        self._parents = self.parents().tolist()

    def relative_weights(self) -> Tensor:
        """w_i / w_avg"""
        return self.importance.softmax(dim=0) * len(self.importance)

    def end_epoch(self) -> None:
        head, weights = self.settings, self.relative_weights().detach()
        self.sides.copy_(new_sides(weights, head.patch, head.k, head.max_tokens))
        self._arrange()

    def pieces(self) -> Tensor:
        """How many patches each slot now has."""
        return (self.settings.patch // self.sides) ** 2

    def parents(self) -> Tensor:
        """The slot of each patch."""
        return torch.repeat_interleave(self.pieces())

    def layout(self) -> Tensor:
        parent = self.parents()
        side, first = self.sides[parent], self.pieces().cumsum(dim=0) - self.pieces()
        child = torch.arange(len(parent), device=parent.device) - first[parent]
        across = self.settings.patch // side
        top, left, _ = self.slots[parent].T
        return torch.stack([top + child // across * side, left + child % across * side, side], 1)

    def patch_tokens(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.embed_patches(images)
        weights = self.relative_weights()[self._parents]
        return tokens * weights[:, None] + self.positions[self._parents]

    def by_slot(self, tokens: Tensor) -> Tensor:
        """Average the tokens of each slot's pieces, which share that slot's read-out weights."""
        belongs = torch.eye(len(self.slots), device=tokens.device)[self._parents]
        return (belongs / belongs.sum(dim=0)).T @ tokens

"""Square patches of several sizes. A layout is [patches, 3]: top, left and side, in pixels."""

import math
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.plugin import Image


def grid(extent: int, side: int) -> Tensor:
    """Equal patches that tile a square, row by row."""
    steps = torch.arange(0, extent, side)
    return functional.pad(torch.cartesian_prod(steps, steps), (0, 1), value=side)


def rings(extent: int, side: int) -> Tensor:
    """Section 4.4.1: whole patches in the outer third, then halves, then quarters in the centre."""
    outer = round(extent / 6 / side) * side
    middle = outer + math.ceil((extent / 2 - outer) / side) * side // 2
    sizes, borders, zones = (side, side // 2, side // 4), (0, outer, middle, extent), []
    for size, (start, end) in zip(sizes, pairwise(borders), strict=True):
        patches = grid(extent, size)
        from_edge = torch.minimum(patches[:, :2], extent - size - patches[:, :2]).amin(dim=1)
        zones.append(patches[(start <= from_edge) & (from_edge < end)])
    return torch.cat(zones)


class PatchEmbedding(nn.Module):
    """A linear embedding of patches of several sizes, with one shared kernel.

    A smaller patch is embedded as if it were enlarged to the full side.
    """

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.kernel = nn.Conv2d(3, width, side, stride=side)

    def arrange(self, layout: Tensor) -> None:
        """Work the layout out once, so that a forward pass doesn't branch on tensors."""
        layout = layout.cpu()
        places = {side: torch.where(layout[:, 2] == side)[0] for side in layout[:, 2].tolist()}
        self._cells = {side: (layout[at, :2] // side).T.tolist() for side, at in places.items()}
        self._order = torch.cat(list(places.values())).argsort().tolist()

    def forward(self, images: Tensor) -> Tensor:
        """[batch, patches, width], in the layout's order."""
        pixels, tokens = images.permute(0, 2, 3, 1), []
        for side, (rows, columns) in self._cells.items():
            tiled = pixels.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3)
            patches = tiled[:, rows, columns].flatten(2) * 2 - 1
            shrink = self.kernel.kernel_size[0] // side
            kernel = functional.avg_pool2d(self.kernel.weight, shrink) * shrink**2
            weight = kernel.permute(0, 2, 3, 1).flatten(1)
            tokens.append(functional.linear(patches, weight, self.kernel.bias))
        return torch.cat(tokens, dim=1)[:, self._order]


def draw_layout(image: Image, layout: Tensor) -> Image:
    zoom = math.ceil(640 / len(image))
    picture = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    for top, left, side in (layout * zoom).tolist():
        cv2.rectangle(picture, (left, top), (left + side, top + side), (120, 255, 255))
    return np.asarray(picture, dtype=np.uint8)

"""Rising resolution and skipped patches, which make a training's early epochs cheaper."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.config.recipe import Recipe
from harness.interfaces.backbone import BackboneNetwork


class EpochResolution(NamedTuple):
    """The image size of one epoch, and the share of patches that it skips."""

    size: int
    drop_tokens: float

    @property
    def pixels(self) -> float:
        return self.size**2 * (1 - self.drop_tokens)


def size_step(recipe: Recipe, bodies: Sequence[BackboneNetwork]) -> int:
    """The step, in pixels, by which the image size can change; or 0 if the size is fixed."""
    steps = [body.size_step or 0 for body in bodies]
    return math.lcm(*steps) if steps and recipe.head.any_size else 0


def epoch_resolution(
    recipe: Recipe, bodies: Sequence[BackboneNetwork], epoch: int
) -> EpochResolution:
    """An epoch's resolution. The last epoch has the full size and all patches, like prediction."""
    if epoch + 1 >= recipe.epochs:
        return EpochResolution(recipe.image_size, 0)
    size = recipe.image_size
    if step := size_step(recipe, bodies):
        short = size * (1 - recipe.first_scale) * (1 - epoch / (recipe.epochs - 1))
        size -= step * math.floor(short / step + 1e-6)
    can_skip = all(body.drop_tokens is not None for body in bodies)
    return EpochResolution(size, recipe.drop_tokens if can_skip else 0)

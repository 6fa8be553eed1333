"""Fitting a frozen backbone's features into the time that they may take on this machine."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness.config.recipe import Recipe
from harness.training.backbones import frozen_backbone
from harness.training.costs import feature_seconds, read_in_training
from harness.training.trainer import Trainer

SMALLER_SIZES = (192, 160, 128, 96)


@dataclass(eq=False)
class UnaffordableError(Exception):
    """A recipe's features would take `seconds`, which it doesn't have."""

    seconds: float


def affordable(trainer: Trainer, recipe: Recipe, seed: int, seconds: float, shrink: bool) -> Recipe:
    """The recipe if its features fit in the time, or with `shrink` its largest size that does.

    New features are priced with the test part's, since a model is of no use without those.
    """
    deadline, needs = time.monotonic() + seconds, math.inf
    for size in _sizes(recipe) if shrink else [recipe.image_size]:
        source = trainer.source(sized := recipe.but(image_size=size))
        if not feature_seconds(source, read := read_in_training(source, seed), set()):
            return sized
        needed = [*read, source.schedule(seed).part("test")]
        needs = feature_seconds(source, needed, set())
        if needs <= deadline - time.monotonic():
            # Decoding large files may cost more than the backbone, so look again afterwards.
            for views in needed:
                source.renderer.prepare(views)
            if needs <= 1.1 * (deadline - time.monotonic()):
                return sized
    raise UnaffordableError(needs + seconds - (deadline - time.monotonic()))


def _sizes(recipe: Recipe) -> Iterator[int]:
    """The recipe's size, then smaller ones that suit its backbones' patches."""
    yield (usual := recipe.image_size)
    networks = (frozen_backbone(one, one.weights_key(), usual) for one in recipe.backbone)
    step = math.lcm(*(network.size_step or 1 for network in networks))
    if not recipe.head.reads_image:  # its own patches may not fit another size
        yield from (s for near in SMALLER_SIZES if 32 <= (s := round(near / step) * step) < usual)

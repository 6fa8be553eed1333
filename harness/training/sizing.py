"""Cutting a recipe to the time that it may take on this machine."""

import math
import time
from collections.abc import Collection

from harness.config.recipe import Recipe
from harness.data.split import PARTS
from harness.training.costs import TrainingCost
from harness.training.trainer import Trainer

SCALES = {2: 0.4, 1.5: 1, 1.25: 1}
"""The larger sizes that a fine-tuning takes, if all its epochs fit in this share of its time."""
GROWTH = 2.3
"""Cost grows with this power of the size: 2 for the pixels, and the rest for attention."""
FEWEST_EPOCHS = 3
"""If fewer fit, half as many blocks train."""
SPARE = 0.05
"""The share of the time that is left for checkpoints and a machine's changing speed."""


def scaled(cost: float, size: int, measured_at: int) -> float:
    return cost * math.pow(size / measured_at, GROWTH)


def affordable(
    trainer: Trainer, recipe: Recipe, seconds: float, adjustable: Collection[str]
) -> Recipe:
    """The recipe that fills these seconds, or as much of them as its epochs can use."""
    deadline = time.monotonic() + (1 - SPARE) * seconds
    cost = TrainingCost(trainer, recipe)
    if "image_size" in adjustable and cost.size_step:
        training = recipe.epoch_share * cost.training(recipe.epochs)
        whole = training + _predicting(trainer, recipe, cost)
        left, usual, step = deadline - time.monotonic(), recipe.image_size, cost.size_step
        sizes = {step * round(scale * usual / step): share for scale, share in SCALES.items()}
        fitting = (s for s, share in sizes.items() if scaled(whole, s, usual) <= share * left)
        if size := next(fitting, None):
            recipe = recipe.but(image_size=size)
            source = trainer.source(recipe)
            for part in PARTS:  # now, since decoding is in no estimate
                source.prepare(source.schedule(0).part(part))
            cost = TrainingCost(trainer, recipe)

    def for_epochs() -> float:
        return deadline - time.monotonic() - _predicting(trainer, recipe, cost)

    fewest = min(FEWEST_EPOCHS, recipe.epochs) if "epochs" in adjustable else recipe.epochs
    if "unfreeze" in adjustable and recipe.epoch_share * cost.training(fewest) > for_epochs():
        recipe = recipe.but(unfreeze=recipe.unfreeze / 2)
        cost = TrainingCost(trainer, recipe)
    if "epochs" not in adjustable:
        return recipe
    left = for_epochs()
    if "epoch_share" not in adjustable:
        counts = range(recipe.epochs, 1, -1)
        fits = (n for n in counts if recipe.epoch_share * cost.training(n) <= left)
        return recipe.but(epochs=next(fits, 1))
    epochs = next((n for n in range(1, recipe.epochs) if cost.training(n) >= left), recipe.epochs)
    share = min(1, max(0.05, math.floor(50 * left / cost.training(epochs)) / 50))
    return recipe.but(epochs=epochs, epoch_share=share)


def _predicting(trainer: Trainer, recipe: Recipe, cost: TrainingCost) -> float:
    """A last fit validates nothing, and its test predictions have their time already."""
    if recipe.with_validation:
        return 0
    validation, test = len(trainer.corpus.validation), len(trainer.corpus.test)
    checks = (recipe.epochs - 1) // recipe.validate_every
    return cost.predicting(checks * validation + (1 + recipe.flip_at_test) * (validation + test))

"""Fitting a recipe's image size, depth and epochs to a time budget on this machine."""

import math
import time
from collections.abc import Collection

from harness.config.recipe import Recipe
from harness.data.split import PARTS
from harness.training.costs import TrainingCost
from harness.training.trainer import Trainer

SCALES = {2: 0.4, 1.5: 1, 1.25: 1}
"""Factors for the image size. Each is used if all epochs then fit in its share of the time."""
GROWTH = 2.3
"""Cost grows with this power of the size: 2 for the pixels, and the rest for attention."""
FEWEST_EPOCHS = 3
"""If fewer epochs than this fit in the time, half as many blocks are unfrozen."""
SPARE = 0.05
"""The share of the time that is left for checkpoints and a machine's changing speed."""


def scaled(cost: float, size: int, measured_at: int) -> float:
    return cost * math.pow(size / measured_at, GROWTH)


def affordable(
    trainer: Trainer, recipe: Recipe, seconds: float, adjustable: Collection[str]
) -> Recipe:
    """The recipe with its `adjustable` settings changed so that it fits in these seconds."""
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
    """Seconds for the recipe's validation and test predictions.

    A refit needs none: it validates nothing, and time for its test predictions is already reserved.
    """
    if recipe.with_validation:
        return 0
    validation, test = len(trainer.corpus.validation), len(trainer.corpus.test)
    checks = (recipe.epochs - 1) // recipe.validate_every
    return cost.predicting(checks * validation + (1 + recipe.flip_at_test) * (validation + test))

"""What work will cost on this machine, measured on a few images."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch

from harness.config.recipe import Recipe
from harness.interfaces.backbone import Backbone
from harness.training import hardware
from harness.training.backbones import frozen_backbone
from harness.training.batches import BatchSource
from harness.training.draws import AugmentedSamples
from harness.training.loop import Training
from harness.training.resolution import epoch_resolution
from harness.training.trainer import Trainer

FORWARD_SHARE = 0.4
"""Roughly the time to predict an image, as a fraction of the time to train on it."""


def _seconds(work: Callable[[], object]) -> float:
    """The quickest of at least two repeats, since the first also pays for allocation."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 4 and sum(times) < 0.5):
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return min(times)


def inference_cost(backbone: Backbone, image_size: int) -> float:
    """Seconds to extract one image's features, with today's threads."""
    return _inference_cost(backbone, image_size, hardware.threads())


@cache
def _inference_cost(backbone: Backbone, image_size: int, threads: int) -> float:
    network = frozen_backbone(backbone, backbone.weights_key(), image_size)
    count = hardware.inference_batch(image_size) if hardware.on_gpu() else max(2, threads)
    pixels = torch.zeros(count, image_size, image_size, 3, dtype=torch.uint8)
    return _seconds(lambda: hardware.extract_features(network, pixels).summary.cpu()) / count


class TrainingCost:
    """Estimates of a recipe's training and prediction times, from a few timed steps.

    They assume that its images, and any frozen features, are already cached.
    """

    def __init__(self, trainer: Trainer, recipe: Recipe) -> None:
        source = trainer.source(recipe)
        training = Training(source, trainer.scorer, 0, trainer.checkpoint(recipe, 0))
        self._recipe, self._bodies = recipe, training.network.bodies
        self._draws = len(training.schedule.epoch(0))
        count = training.network.micro_batch * (12 if hardware.on_cuda() else 1)
        rows = np.resize(trainer.corpus.train[:8], count)
        views = AugmentedSamples.of(rows, view=int(source.renders))
        source.prepare(views)
        self._per_image: dict[float, float] = {}
        first_and_last = (epoch_resolution(recipe, self._bodies, e) for e in (0, recipe.epochs))
        for measured in dict.fromkeys(first_and_last):
            training.network.set_resolution(measured)
            self._per_image[measured.pixels] = _seconds(lambda: training.train_on(views)) / count

    def training(self, epochs: int) -> float:
        """Seconds for that many whole epochs, without validation."""
        recipe = self._recipe.model_copy(update={"epochs": epochs})
        pixels = [epoch_resolution(recipe, self._bodies, epoch).pixels for epoch in range(epochs)]
        each = np.interp(pixels, list(self._per_image), list(self._per_image.values()))
        return self._draws * float(each.sum())

    def predicting(self, images: int) -> float:
        return images * FORWARD_SHARE * max(self._per_image.values())


def recipe_cost(trainer: Trainer, recipe: Recipe, seed: int, counted: set[object]) -> float:
    """Seconds to train and score a recipe, less the work that is already in `counted`."""
    key = trainer.key(recipe, seed)
    if key in counted or trainer.stored(recipe, seed):
        return 0.0
    counted.add(key)
    cost, source = TrainingCost(trainer, recipe), trainer.source(recipe)
    schedule = source.schedule(seed)
    validated = len(schedule.part("validation")) * math.ceil(recipe.epochs / recipe.validate_every)
    seconds = recipe.epoch_share * cost.training(recipe.epochs) + cost.predicting(validated)
    needed = [schedule.part("test"), *read_in_training(source, seed)]
    return seconds + feature_seconds(source, needed, counted)


def read_in_training(source: BatchSource, seed: int) -> list[AugmentedSamples]:
    """The samples that a recipe's first epochs and its validation read."""
    schedule, epochs = source.schedule(seed), 0 if source.recipe.solved else source.recipe.epochs
    drawn = [schedule.epoch(number) for number in range(min(epochs, 8))]
    return [schedule.training(), schedule.part("validation"), *drawn]


def feature_seconds(
    source: BatchSource, needed: Sequence[AugmentedSamples], counted: set[object]
) -> float:
    """Seconds to compute the frozen features that are neither stored nor in `counted`."""
    seconds, size = 0.0, source.recipe.image_size
    for store in source.stores:
        wanted = {(store.key, row) for views in needed for row in source.renderer.keys(views)}
        missing = store.missing([row for _, row in wanted - counted])
        counted |= wanted
        seconds += missing * inference_cost(store.backbone, size) if missing else 0
    return seconds

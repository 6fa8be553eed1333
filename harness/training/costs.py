"""What work will cost on this machine, measured on a few images."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from harness.config.recipe import Recipe
from harness.interfaces.backbone import Backbone
from harness.training import hardware
from harness.training.backbones import frozen_backbone
from harness.training.draws import Views
from harness.training.loop import Training
from harness.training.trainer import Trainer

FORWARD_SHARE = 0.4
"""Roughly what predicting an image costs, beside training on it."""


def _seconds(work: Callable[[], object]) -> float:
    """The quickest of at least two repeats, since the first also pays for allocation."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 4 and sum(times) < 1):
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return min(times)


@cache
def inference_cost(backbone: Backbone, image_size: int) -> float:
    """Seconds for one image."""
    network = frozen_backbone(backbone, backbone.weights_key(), image_size)
    count = hardware.inference_batch()
    pixels = torch.zeros(count, image_size, image_size, 3, dtype=torch.uint8)
    with torch.inference_mode(), hardware.autocast():
        return _seconds(lambda: network(hardware.as_images(pixels)).summary.cpu()) / count


def epoch_cost(trainer: Trainer, recipe: Recipe) -> float:
    """Seconds for an epoch with its validation, once any stored features are there."""
    feed = trainer.feed(recipe)
    training = Training(feed, trainer.scorer, 0, trainer.checkpoint(recipe, 0))
    count = training.network.micro_batch * (32 if hardware.on_gpu() else 1)
    views = Views.of(np.resize(trainer.corpus.train[:8], count), view=int(feed.renders))
    feed.prepare(views)
    per_image = _seconds(lambda: training.train_on(views)) / count
    validation = training.schedule.part("validation")
    return per_image * (len(training.schedule.epoch(0)) + FORWARD_SHARE * len(validation))


def recipe_cost(trainer: Trainer, recipe: Recipe, seed: int, counted: set[object]) -> float:
    """Seconds to train and score a recipe, less the work that is already in `counted`."""
    key = trainer.key(recipe, seed)
    if key in counted or trainer.fits.find(key):
        return 0.0
    counted.add(key)
    seconds = recipe.epochs * epoch_cost(trainer, recipe)
    feed = trainer.feed(recipe)
    schedule = feed.schedule(seed)
    needed = [schedule.part("validation"), schedule.part("test")]
    needed += [schedule.epoch(number) for number in range(min(recipe.epochs, 8))]
    for store in feed.stores:
        wanted = {(store.key, row) for views in needed for row in feed.renderer.keys(views)}
        missing = store.missing([row for _, row in wanted - counted])
        counted |= wanted
        seconds += missing * inference_cost(store.backbone, recipe.image_size) if missing else 0
    return seconds

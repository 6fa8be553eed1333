"""Batches for one recipe: pixels, or stored features if its backbones are frozen."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.config.recipe import Recipe
from harness.data.corpus import Corpus
from harness.interfaces.backbone import Features
from harness.interfaces.sampler import Sampler
from harness.interfaces.task import Array
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.draws import AugmentedSamples, EpochPlan
from harness.training.features import FeatureStore
from harness.training.render import Renderer


class Batch(NamedTuple):
    """The inputs and targets of one training step."""

    pixels: Tensor
    """uint8 [batch, size, size, 3], or empty if nothing reads them."""
    features: list[Features]
    """Empty unless the backbones are frozen."""
    targets: Tensor

    def each(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        features = [Features(*map(change, own)) for own in self.features]
        return Batch(change(self.pixels), features, change(self.targets))

    def rows(self, rows: slice) -> "Batch":
        return self.each(lambda tensor: tensor[rows])


class BatchSource:
    """Makes a recipe's batches from the image store and the feature stores."""

    def __init__(self, recipe: Recipe, corpus: Corpus, workspace: Workspace) -> None:
        self.recipe, self.corpus = recipe, corpus.holding_out(recipe.validation_fold)
        size = recipe.image_size
        self.renderer = Renderer(corpus, workspace, recipe.preprocess, size, recipe.augmentation)
        self.stores = [
            FeatureStore(workspace, backbone, size, self.renderer.key)
            for backbone in (recipe.backbone if recipe.frozen else ())
        ]
        self.renders = not recipe.frozen or recipe.head.reads_image

    def schedule(self, seed: int, sampler: Sampler | None = None) -> EpochPlan:
        views = self.recipe.views if self.recipe.frozen else None
        sampler = sampler or self.recipe.sampler
        thumbnails = self.renderer.thumbnails
        return EpochPlan(self.corpus, sampler, thumbnails, views, seed, self.recipe.with_validation)

    def prepare(self, views: AugmentedSamples) -> None:
        """Compute and cache the images and features that these samples need, if they are absent."""
        self.renderer.prepare(views)
        keys = self.renderer.keys(views) if self.stores else []
        row_of = {key: row for row, key in enumerate(keys)}

        def render(missing: Sequence[str]) -> Array:
            return self.renderer.render(views[np.array([row_of[key] for key in missing])])

        for store in self.stores:
            store.fill(keys, render)

    def batch(self, views: AugmentedSamples, maps: bool) -> Batch:
        keys = self.renderer.keys(views) if self.stores else []
        empty = np.empty((len(views), 0, 0, 3), np.uint8)
        return Batch(
            torch.from_numpy(self.renderer.render(views) if self.renders else empty),
            [store.read(keys, maps) for store in self.stores],
            torch.from_numpy(views.targets(self.corpus)),
        )

    def batches(self, pieces: Sequence[AugmentedSamples]) -> Iterator[Batch]:
        """One batch for each piece of prepared samples. On CUDA it is pinned, for faster copies."""
        for views in pieces:
            batch = self.batch(views, self.recipe.head.reads_maps)
            yield batch.each(Tensor.pin_memory) if hardware.on_cuda() else batch


def spans(count: int, size: int) -> list[slice]:
    """Slices that cut `count` rows into pieces of `size`. A lone last row joins the one before."""
    starts = list(range(0, count, size))
    if size > 1 and len(starts) > 1 and count % size == 1:
        starts.pop()  # batch normalisation can't train on one value
    return list(map(slice, starts, [*starts[1:], None]))


def cut(views: AugmentedSamples, size: int) -> list[AugmentedSamples]:
    return [views[rows] for rows in spans(len(views), size)]

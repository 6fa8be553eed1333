"""Batches for one recipe: pixels, or stored features if its backbones are frozen."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from harness.config.recipe import Recipe
from harness.data.corpus import Corpus
from harness.interfaces.backbone import Features
from harness.interfaces.sampler import Sampler
from harness.interfaces.task import Array
from harness.stores.features import FeatureStore
from harness.training import hardware
from harness.training.draws import Schedule, Views
from harness.training.render import Renderer
from harness.workspace import Workspace

MOST_LOADERS = 8


class Batch(NamedTuple):
    pixels: Tensor
    """uint8 [batch, size, size, 3], or empty if nothing reads them."""
    features: list[Features]
    """Empty unless the backbones are frozen."""
    targets: Tensor


class Feed:
    def __init__(self, recipe: Recipe, corpus: Corpus, workspace: Workspace) -> None:
        self.recipe, self.corpus = recipe, corpus
        size = recipe.image_size
        self.renderer = Renderer(
            corpus, workspace.cache("images"), recipe.preprocess, size, recipe.augmentation
        )
        self.stores = [
            FeatureStore(workspace.cache("features"), backbone, size, self.renderer.key)
            for backbone in (recipe.backbone if recipe.frozen else ())
        ]
        self.renders = not recipe.frozen or recipe.head.reads_image

    def schedule(self, seed: int, sampler: Sampler | None = None) -> Schedule:
        views = self.recipe.views if self.recipe.frozen else None
        sampler = sampler or self.recipe.sampler
        thumbnails = self.renderer.thumbnails
        return Schedule(self.corpus, sampler, thumbnails, views, seed, self.recipe.with_validation)

    def prepare(self, views: Views) -> None:
        """Store whatever these draws need and nobody has stored yet."""
        self.renderer.prepare(views)
        keys = self.renderer.keys(views) if self.stores else []
        row_of = {key: row for row, key in enumerate(keys)}

        def render(missing: Sequence[str]) -> Array:
            return self.renderer.render(views[np.array([row_of[key] for key in missing])])

        for store in self.stores:
            store.fill(keys, render)

    def batch(self, views: Views, maps: bool) -> Batch:
        keys = self.renderer.keys(views) if self.stores else []
        empty = np.empty((len(views), 0, 0, 3), np.uint8)
        return Batch(
            torch.from_numpy(self.renderer.render(views) if self.renders else empty),
            [store.read(keys, maps) for store in self.stores],
            torch.from_numpy(views.targets(self.corpus)),
        )

    def batches(self, pieces: Sequence[Views]) -> Iterable[Batch]:
        """One batch for each piece of prepared draws. Other processes work ahead for a GPU."""
        batches = _Batches(self, pieces)
        if not (hardware.on_gpu() and self.renders):
            return map(batches.__getitem__, range(len(pieces)))
        loaders = min(MOST_LOADERS, hardware.threads() - 1)
        self.renderer.render(pieces[0][:1])  # so that no loader has to import albumentations
        return DataLoader(
            batches, None, num_workers=loaders, pin_memory=True, worker_init_fn=_start_loader
        )


def _start_loader(number: int) -> None:
    cv2.setNumThreads(0)


class _Batches(Dataset[Batch]):
    def __init__(self, feed: Feed, pieces: Sequence[Views]) -> None:
        self.feed, self.pieces = feed, pieces

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: int) -> Batch:
        return self.feed.batch(self.pieces[index], self.feed.recipe.head.reads_maps)


def cut(views: Views, size: int) -> list[Views]:
    """Consecutive pieces of that size. A last draw on its own joins the piece before it."""
    starts = list(range(0, len(views), size))
    if size > 1 and len(starts) > 1 and len(views) % size == 1:
        starts.pop()  # batch normalisation can't train on one value
    return [views[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]

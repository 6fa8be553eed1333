"""Turning samples into pixels."""

import random
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from harness.data.corpus import Corpus
from harness.data.image_store import ImageStore, resize
from harness.interfaces.augmentation import Augmentation
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array
from harness.storage.keys import key_of, seed_of, source_key
from harness.storage.workspace import Workspace
from harness.training.draws import FLIPPED, AugmentedSamples

THUMBNAIL = 32


class Renderer:
    """Makes a sample's pixels: reads its stored images, blends them and augments them."""

    def __init__(
        self,
        corpus: Corpus,
        workspace: Workspace,
        steps: Sequence[Preprocessor],
        size: int,
        augmentation: Augmentation,
    ) -> None:
        self.corpus, self.augmentation = corpus, augmentation
        self.store = ImageStore(workspace.cache("images"), steps, size, workspace.origin)
        self.key = key_of(self.store.key, source_key(__name__))
        self._augmentation_key = key_of(augmentation)
        self._keys: dict[tuple[int, int, float, int], str] = {}

    @cached_property
    def pipeline(self) -> Any:
        from albumentations import Compose  # slow to import, and often not needed

        return Compose(self.augmentation.transforms(), strict=True)

    def prepare(self, views: AugmentedSamples) -> None:
        rows = np.union1d(views.draws.index, views.draws.partner)
        self.store.fill(self._digests(rows), [self.corpus.paths[row] for row in rows])

    def keys(self, views: AugmentedSamples) -> list[str]:
        """A key for each draw's pixels. Plain ones are the same under every augmentation."""
        keys = []
        for draw in self._each(views):
            if draw not in self._keys:
                index, partner, ratio, view = draw
                policy = view > 0 and self._augmentation_key
                self._keys[draw] = key_of(self._digests([index, partner]), ratio, view, policy)
            keys.append(self._keys[draw])
        return keys

    def render(self, views: AugmentedSamples) -> Array:
        """uint8 [draws, size, size, 3]"""
        pixels = self.store.read(self._digests(views.draws.index))
        pipeline = self.pipeline if (views.view > 0).any() else None
        for row, (index, partner, ratio, view) in enumerate(self._each(views)):
            if ratio:
                [other] = self.store.read(self._digests([partner]))
                pixels[row] = np.rint((1 - ratio) * pixels[row] + ratio * other)
            if view == FLIPPED:
                pixels[row] = pixels[row, :, ::-1]
            elif view > 0 and pipeline is not None:
                # `set_random_seed` would give every transform the same numbers, so that the two
                # flips always came together.
                seed = seed_of(self.corpus.digests[index], ratio, view)
                pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
                pixels[row] = pipeline(image=pixels[row])["image"]
        return pixels

    def thumbnails(self, rows: Array) -> Array:
        self.prepare(AugmentedSamples.of(rows))
        images = (self.store.read([digest])[0] for digest in self._digests(rows))
        return np.stack([resize(image, THUMBNAIL, THUMBNAIL) for image in images])

    def _digests(self, rows: Sequence[int] | Array) -> list[str]:
        return [self.corpus.digests[row] for row in rows]

    @staticmethod
    def _each(views: AugmentedSamples) -> list[tuple[int, int, float, int]]:
        columns = views.draws.index, views.draws.partner, views.draws.ratio, views.view
        return list(zip(*(column.tolist() for column in columns), strict=True))

"""Decoded, preprocessed and resized images, so that a file is decoded once, not once an epoch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import cv2
import numpy as np

from harness.data.images import read_image
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array, Image
from harness.storage.keys import key_of, source_key
from harness.storage.origin import Origin
from harness.storage.rows import RowStore

Steps = tuple[Preprocessor, ...]
HEADROOM = 2
"""Files are decoded at no less than this many times the final size, to leave room for a crop."""


def resize(image: Image, width: int, height: int) -> Image:
    """The image at that size, with the interpolation that the harness uses."""
    shrinking = width * height < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), dtype=np.uint8)


def preprocessed_for(path: Path, wanted: Sequence[tuple[Steps, int]]) -> list[Image]:
    """The image for each pair of steps and size. Equal pairs are worked out once."""
    images = {pair: preprocessed(path, *pair) for pair in set(wanted)}
    return [images[pair] for pair in wanted]


def preprocessed(path: Path, steps: Sequence[Preprocessor], size: int) -> Image:
    image = read_image(path, at_least=HEADROOM * size)
    for step in steps:
        image = step.apply(image, size)
    return resize(image, size, size)


class ImageStore:
    """A disk cache of images at one preprocessing and size, keyed by their files' hashes."""

    def __init__(
        self, cache: Path, steps: Sequence[Preprocessor], size: int, origin: Origin | None = None
    ) -> None:
        self.steps, self.size, self.origin = steps, size, origin
        self.key = key_of(steps, size, source_key(__name__))
        self._rows = RowStore(cache / self.key)

    def fill(self, digests: Sequence[str], paths: Sequence[Path]) -> None:
        """Store the images that are missing, from their files or from another node (`origin`)."""
        path_of = dict(zip(digests, paths, strict=True))

        def compute(missing: Sequence[str]) -> dict[str, Array]:
            if self.origin:
                return {"pixels": self.origin.images(self.steps, self.size, missing)}
            with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
                # Each thread gets a copy of the context, which tells a step where weights are.
                images = [pool.submit(copy_context().run, self.load, path_of[d]) for d in missing]
            return {"pixels": np.stack([image.result() for image in images])}

        self._rows.fill(digests, compute, "Preparing images")

    def read(self, digests: Sequence[str]) -> Array:
        """uint8 [images, size, size, 3]"""
        return self._rows.read(digests, "pixels")

    def load(self, path: Path) -> Image:
        return preprocessed(path, self.steps, self.size)

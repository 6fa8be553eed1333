"""Prefetching batches in worker processes, so that a GPU doesn't wait for augmentation."""

import gc
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from harness import allocation
from harness.training import hardware
from harness.training.batches import Batch, BatchSource
from harness.training.draws import AugmentedSamples

MOST_LOADERS = 8
SHARED_BATCHES = 16
"""The batches of shared memory to allow per worker: two are queued, and other trials use it too."""


class Loader:
    """Loads training batches: in DataLoader workers on CUDA, and otherwise in this process.

    The workers persist between epochs, since forking them takes as long as a short epoch.
    """

    def __init__(self, source: BatchSource) -> None:
        self._source = source
        self._pieces: list[AugmentedSamples] = []

    def batches(self, pieces: Sequence[AugmentedSamples]) -> Iterator[Batch]:
        """One batch for each piece of prepared samples."""
        if not (hardware.on_cuda() and self._source.renders and hardware.threads() > 1):
            return self._source.batches(pieces)
        self._pieces[:] = pieces
        return (pickle.loads(b) if isinstance(b, bytes) else b for b in self._processes)

    @cached_property
    def _processes(self) -> DataLoader[Batch | bytes]:
        _ = self._source.renderer.pipeline  # so that no process has to import albumentations
        recipe, count = self._source.recipe, min(MOST_LOADERS, hardware.threads() - 1)
        batch_bytes = recipe.batch_size * recipe.image_size**2 * 3
        shared = allocation.free_shared_memory() >= count * SHARED_BATCHES * batch_bytes
        return DataLoader(
            _Batches(self._source, shared),
            batch_size=None,
            sampler=self._pieces,
            num_workers=count,
            pin_memory=True,
            persistent_workers=True,
            worker_init_fn=_init_worker,
            multiprocessing_context="fork" if sys.platform == "linux" else None,
            generator=torch.Generator(),
        )


def _init_worker(number: int) -> None:
    gc.freeze()  # collecting the parent's CUDA objects would abort this process
    cv2.setNumThreads(0)


class _Batches(Dataset[Batch | bytes]):
    """The dataset that a `Loader`'s workers read: it maps samples to their batch.

    torch sends tensors through shared memory, and fails if that is full. Unless `shared`, a batch
    is therefore pickled, so that it goes through a pipe.
    """

    def __init__(self, source: BatchSource, shared: bool) -> None:
        self.source, self.shared = source, shared

    def __getitem__(self, views: AugmentedSamples) -> Batch | bytes:
        batch = self.source.batch(views, self.source.recipe.head.reads_maps)
        return batch if self.shared else pickle.dumps(batch)

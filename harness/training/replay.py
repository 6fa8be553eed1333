"""A forward and backward pass as one CUDA graph.

At our batch sizes, Python takes longer to launch the kernels than a GPU takes to run them.
"""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from harness.config.recipe import Recipe
from harness.training import hardware
from harness.training.feed import Batch

Pass = Callable[[Batch], Tensor]


def can_replay(recipe: Recipe) -> bool:
    """A subclass must say so again, since a replay would silently skip what it adds in Python."""
    parts = *(() if recipe.frozen else recipe.backbone), recipe.head, recipe.loss
    return hardware.on_gpu() and all(vars(type(part)).get("replayable") for part in parts)


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class Replay:
    """For batches of one shape. The pass adds to gradients, which must then stay in place."""

    def __init__(self) -> None:
        self._inputs: Batch | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._recordable = False

    def __call__(self, run: Pass, batch: Batch) -> Tensor:
        if self._inputs is None:
            self._inputs = batch.each(lambda tensor: tensor.to(hardware.device()))
            return self._rehearse(run, self._inputs)
        if not self._recordable:
            return run(batch)
        for fixed, new in zip(self._inputs.tensors(), batch.tensors(), strict=True):
            fixed.copy_(new, non_blocking=True)
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, stream=_side_stream(), capture_error_mode="thread_local"):
                self._loss = run(self._inputs)
            self._graph = graph
        self._graph.replay()
        return self._loss.clone()

    def _rehearse(self, run: Pass, batch: Batch) -> Tensor:
        """A real pass, which sets the libraries up, and shows if it ever waits for the GPU."""
        torch.cuda.synchronize()
        with warnings.catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(_side_stream()):
                    loss = run(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize()
        self._recordable = not any("called a synchronizing" in str(one.message) for one in heard)
        return loss

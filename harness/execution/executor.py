"""A command's workers, which start when they are first needed."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness.config.options import Options, parse_duration
from harness.execution.cluster import connect
from harness.execution.context import WorkerContext
from harness.execution.pool import Pool
from harness.interfaces.component import Component
from harness.training.backbones import forget_backbones
from harness.training.trainer import Trainer

if TYPE_CHECKING:
    from harness.execution.dispatch import Queue

STALL_SHARE, STALL_LIMITS = 0.1, (60, 900)
"""A job has hung after this share of the budget without progress, but within these seconds."""


class RayExecutor(ExitStack):
    def __init__(self, options: Options, budget: float | None = None) -> None:
        super().__init__()
        self._options, self._home = options, None
        least, most = STALL_LIMITS
        usual = min(max(least, STALL_SHARE * budget), most) if budget else most
        self._stall_limit = parse_duration(options.stall_limit) if options.stall_limit else usual

    @cached_property
    def pool(self) -> Pool:
        return self.enter_context(connect(self._options.ray_address, self._options.workers))

    def equip(self, trainers: Sequence[Trainer], components: Iterable[Component]) -> None:
        """Say what the jobs may use. A cluster's nodes are checked for it now."""
        self._context = WorkerContext.pack(
            trainers, components, self._options.cache_dir, self._stall_limit
        )
        if self._options.ray_address:
            pool = self.pool
            from harness.execution.nodes import stocked

            self._home = self.enter_context(stocked(self._context, pool))

    def run(self, queue: "Queue", **limits: Any) -> None:
        pool = self.pool
        from harness.execution.dispatch import dispatch

        forget_backbones()  # the workers need the memory
        dispatch(queue, pool, self._context, self._home, **limits)

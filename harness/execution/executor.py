"""A command's workers, which start when they are first needed."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from harness.config.options import parse_duration
from harness.execution.cluster import connect
from harness.execution.context import WorkerContext
from harness.execution.jobs import Queue
from harness.execution.pool import Pool
from harness.interfaces.component import Component
from harness.training.backbones import forget_backbones
from harness.training.trainer import Trainer

STALL_SHARE, STALL_LIMITS = 0.1, (60, 900)
"""A job has hung after this share of the budget without progress, but within these seconds."""


class RayExecutor(ExitStack):
    """Runs queues of jobs on Ray: the cluster at `address`, or a private one on this machine."""

    def __init__(self, address: str | None, workers: int | None, stall_limit: float) -> None:
        super().__init__()
        self._address, self._workers, self._stall_limit = address, workers, stall_limit
        self._server = None

    @cached_property
    def pool(self) -> Pool:
        return self.enter_context(connect(self._address, self._workers))

    def prepare(
        self, trainers: Sequence[Trainer], components: Iterable[Component], cache_dir: Path | None
    ) -> None:
        """Say what the jobs may use. A cluster's nodes are checked for it now."""
        self._context = WorkerContext.pack(trainers, components, cache_dir, self._stall_limit)
        if self._address:
            pool = self.pool
            from harness.execution.nodes import serving_nodes

            self._server = self.enter_context(serving_nodes(self._context, pool))

    def run(self, queue: Queue, seconds: float | None = None) -> None:
        """Jobs that are still running after `seconds` fail."""
        pool = self.pool
        from harness.execution.dispatch import dispatch

        forget_backbones()  # the workers need the memory
        dispatch(queue, pool, self._context, self._server, seconds)


def stall_limit(given: str | None, budget: float | None) -> float:
    """Seconds without progress after which a job has hung. `given` is `--stall-limit`."""
    least, most = STALL_LIMITS
    usual = min(max(least, STALL_SHARE * budget), most) if budget else most
    return parse_duration(given) if given else usual

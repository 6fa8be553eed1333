"""The end of a search: the winner's members predict, side by side on the workers."""

from collections.abc import Callable, Sequence

from harness.execution.jobs import Job, PredictJob, Update
from harness.search.queue import TrialQueue


class ClosingQueue:
    """A search's trials, and after them the jobs that `closing_jobs` then gives.

    If one of those fails, the command predicts for itself, and reports any fault.
    """

    def __init__(
        self, trials: TrialQueue, closing_jobs: Callable[[], Sequence[PredictJob]]
    ) -> None:
        self._trials, self._closing_jobs = trials, closing_jobs
        self._waiting: list[tuple[int, PredictJob]] | None = None
        self._threads: dict[int, int] = {}
        self.thread_seconds = 0.0
        """What the closing jobs took."""

    def take(self) -> tuple[int, Job] | None:
        if self._waiting is None:
            if (taken := self._trials.take()) or not self._trials.idle:
                return taken
            # Trials count up from 0, so these count down from -1.
            self._waiting = [(-1 - place, job) for place, job in enumerate(self._closing_jobs())]
            self._threads = {number: job.threads for number, job in self._waiting}
        return self._waiting.pop(0) if self._waiting else None

    def put_back(self, number: int) -> None:
        if number >= 0:
            self._trials.put_back(number)

    def prunes(self, number: int, update: Update) -> bool:
        return number >= 0 and self._trials.prunes(number, update)

    def record(self, number: int, update: Update) -> None:
        if number >= 0:
            self._trials.record(number, update)
        else:
            self.thread_seconds += update.computing * self._threads[number]

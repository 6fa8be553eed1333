"""The wall time that counts against a budget."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """A stopwatch that starts when it is made, and can be paused or set forward."""

    def __init__(self) -> None:
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        self._started -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.elapsed
        try:
            yield
        finally:
            self.add(before - self.elapsed)

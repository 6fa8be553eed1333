"""Telling a trial that hangs from one that is slow. Work that gets somewhere calls `beat`."""

import faulthandler
import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from harness.errors import UserError


class _Watchdog:
    def __init__(self, limit: float) -> None:
        self.limit, self.armed_at = limit, -math.inf

    def arm(self, seconds: float) -> None:
        self.armed_at = time.monotonic()
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, seconds and seconds + 1)
        if seconds:
            faulthandler.dump_traceback_later(1.5 * seconds + 2, exit=True, file=2)
        else:
            faulthandler.cancel_dump_traceback_later()

    def stalled(self, number: int, frame: FrameType | None) -> None:
        place = f" in {frame.f_code.co_qualname}, line {frame.f_lineno}" if frame else ""
        raise UserError(
            f"It hung for {self.limit:.0f} s{place}. If it is just slow, raise --stall-limit."
        )


_watching: ContextVar[_Watchdog] = ContextVar("watching")


def beat() -> None:
    if (watchdog := _watching.get(None)) and time.monotonic() > watchdog.armed_at + 1:
        watchdog.arm(watchdog.limit)


@contextmanager
def watched(seconds: float) -> Iterator[None]:
    """Raise after so long without a beat. Native code hears nothing, so then the process ends."""
    token = _watching.set(watchdog := _Watchdog(seconds))
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, watchdog.stalled)
    watchdog.arm(seconds)
    try:
        yield
    finally:
        watchdog.arm(0)
        _watching.reset(token)

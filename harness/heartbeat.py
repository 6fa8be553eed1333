"""Telling a trial that hangs from one that is slow. Work that gets somewhere calls `beat`."""

import faulthandler
import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from harness.errors import UserError

_limit = 0.0
_armed_at = -math.inf


def beat() -> None:
    if _limit and time.monotonic() > _armed_at + 1:
        _arm(_limit)


@contextmanager
def watched(seconds: float) -> Iterator[None]:
    """Raise after so long without a beat. Native code hears nothing, so then the process ends."""
    global _limit
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, _stalled)
    _arm(_limit := seconds)
    try:
        yield
    finally:
        _arm(_limit := 0)


def _arm(seconds: float) -> None:
    global _armed_at
    _armed_at = time.monotonic()
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds and seconds + 1)
    if seconds:
        faulthandler.dump_traceback_later(1.5 * seconds + 2, exit=True, file=2)
    else:
        faulthandler.cancel_dump_traceback_later()


def _stalled(number: int, frame: FrameType | None) -> None:
    place = f" in {frame.f_code.co_qualname}, line {frame.f_lineno}" if frame else ""
    raise UserError(f"It hung for {_limit:.0f} s{place}. If it is just slow, raise --stall-limit.")

"""Locks that hold between machines.

A network file system may ignore the kernel's locks, but it creates a file exclusively. So a lock
is a file that its holder keeps touching. One whose holder has died is taken over: at once on the
same machine, and after `LEASE` seconds from another.
"""

import _thread
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import LeaseCompromise, SoftFileLease, Timeout

from harness.heartbeat import beat
from harness.storage.files import needing_room
from harness.terminal import say

LEASE = 60
STALE_AFTER = 10 * LEASE
"""Seconds after which an untouched lock is dead, even if the machines' clocks disagree."""


@contextmanager
def locked(path: Path, news: str = "") -> Iterator[None]:
    """Hold a lock file, waiting until it is free. After two seconds' wait, `news` is printed."""
    lock, started = _lease(path), time.monotonic()

    def waiting() -> bool:
        nonlocal news
        beat()
        if news and time.monotonic() > started + 2:
            say(news)
            news = ""
        return False

    with needing_room(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(cancel_check=waiting)
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    try:
        if path.stat().st_mtime < time.time() - STALE_AFTER:
            return False
        with _lease(path).acquire(timeout=0.1):
            return False
    except Timeout:
        return True
    except OSError:  # there is no lock, or no room to take over a dead one
        return False


def _lease(path: Path) -> SoftFileLease:
    return SoftFileLease(path, lease_duration=LEASE, on_compromise=_stop_if_replaced)


def _stop_if_replaced(loss: LeaseCompromise) -> None:
    if loss.reason == "owner-changed":
        say(f"Another command took {loss.lock_file} while this one was suspended. Stopping.")
        if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job
            os.kill(os.getpid(), signal.SIGTERM)
        _thread.interrupt_main()

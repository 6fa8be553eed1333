"""The files from which a search resumes: Optuna's journal, and the time spent so far."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from harness.benchmark.clock import Clock
from harness.errors import FatalError
from harness.storage.files import atomic

TICK = 2


def journal_storage(path: Path) -> JournalStorage:
    _drop_torn_end(path)
    return JournalStorage(JournalFileBackend(str(path), _Unlocked(str(path))))


class TimeSpent:
    """The seconds that a search has taken, over all the commands that ran it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def seconds(self) -> float:
        try:
            return float(self._path.read_text())
        except (FileNotFoundError, ValueError):
            return 0

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        with atomic(self._path) as scratch:
            scratch.write_text(f"{seconds:.1f}\n")

    @contextmanager
    def counting(self, clock: Clock) -> Iterator[None]:
        """Add the earlier commands' time to the clock. It is stored often, in case of a kill."""
        clock.add(self.seconds)
        ended = threading.Event()

        def tick() -> None:
            last = False
            while not last:
                last = ended.wait(TICK)
                with suppress(FatalError):
                    self.seconds = clock.elapsed

        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            ticker.join()


def _drop_torn_end(path: Path) -> None:
    """A kill or a full disk may have cut a line short, which Optuna would then append to."""
    sound = 0
    with suppress(FileNotFoundError):
        with path.open("rb") as file, suppress(ValueError):
            for line in file:
                json.loads(line[:-1])
                sound += len(line)
        os.truncate(path, sound)


class _Unlocked(JournalFileOpenLock):
    """The search holds its own lock. Optuna's lock file would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass

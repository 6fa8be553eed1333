"""A memory-mapped table of arrays under content keys, shared between processes."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from harness.heartbeat import beat
from harness.interfaces.task import Array
from harness.storage.files import atomic
from harness.storage.keys import KEY_LENGTH, key_of
from harness.storage.locks import locked
from harness.terminal import progress

Compute = Callable[[Sequence[str]], Mapping[str, Array]]
"""From some keys to named arrays that have one row for each key."""


if sys.platform != "win32":  # each mapped shard holds a descriptor, and large sets have thousands
    import resource

    _soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(_hard, 2**16)), _hard))


class RowStore:
    """An append-only table of arrays on disk, with one row for each key.

    Rows are written a shard (one file) at a time, so an interrupted `fill` keeps its progress.
    """

    def __init__(self, folder: Path, rows_per_shard: int = 128) -> None:
        self.folder = folder
        self.rows_per_shard = rows_per_shard
        self._shards: dict[str, Array] = {}
        self._places: dict[str, tuple[str, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowStore, (self.folder, self.rows_per_shard)  # pickling a map would copy it

    def missing(self, keys: Iterable[str]) -> list[str]:
        wanted = [key for key in dict.fromkeys(keys) if key not in self._places]
        if wanted:
            self._open_new_shards()
        return [key for key in wanted if key not in self._places]

    def fill(self, keys: Iterable[str], compute: Compute, description: str) -> None:
        """Compute the rows that nobody has stored yet."""
        if not (missing := self.missing(keys)):
            return
        with locked(self.folder / "lock"):
            missing = self.missing(missing)
            starts = range(0, len(missing), self.rows_per_shard)
            for start in progress(starts, description, len(starts)):
                chunk = missing[start : start + self.rows_per_shard]
                self._write(chunk, compute(chunk))
                beat()
        self._open_new_shards()

    def read(self, keys: Sequence[str], column: str) -> Array:
        if not self._places.keys() >= set(keys):
            self._open_new_shards()
        places = [self._places[key] for key in keys]
        return np.stack([self._shards[shard][column][row] for shard, row in places])

    def _write(self, keys: Sequence[str], columns: Mapping[str, Array]) -> None:
        fields = ((name, array.dtype, array.shape[1:]) for name, array in columns.items())
        shard = np.empty(len(keys), [("key", f"S{KEY_LENGTH}", ()), *fields])
        shard["key"] = keys
        for name, array in columns.items():
            shard[name] = array
        with atomic(self.folder / f"{key_of(keys)}.npy", durable=False) as path:
            np.save(path, shard)

    def _open_new_shards(self) -> None:
        for path in sorted(self.folder.glob("*.npy")):
            if path.name in self._shards:
                continue
            try:
                shard = np.asarray(np.load(path, mmap_mode="r"))
            except (ValueError, EOFError):
                continue  # cut short, so its rows count as missing
            self._shards[path.name] = shard
            for row, key in enumerate(shard["key"]):
                self._places[key.decode()] = path.name, row

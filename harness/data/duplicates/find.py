"""Finds the pairs of duplicates among image files, and caches each stage."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np

from harness import allocation
from harness.data.duplicates.linking import link
from harness.data.duplicates.vessels import SIZE, Vessels, trace_vessels
from harness.data.images import UnreadableImageError, read_image
from harness.errors import UserError
from harness.interfaces.task import Array
from harness.storage.files import atomic
from harness.storage.keys import key_of, source_key
from harness.storage.rows import RowStore

MOST_NAMED = 5


@dataclass(frozen=True, order=True)
class Pair:
    """Two images of one eye, as indices with the lower first.

    The kind is "identical", "copy" or "same eye".
    """

    first: int
    second: int
    kind: str


class UnreadableImagesError(UserError):
    """The error for files that can't be decoded. `paths` has all; the message names a few."""

    def __init__(self, causes: Mapping[Path, str]) -> None:
        super().__init__(causes)
        self.paths = list(causes)
        self._causes = list(causes.values())

    def __str__(self) -> str:
        lines = self._causes[:MOST_NAMED]
        if unnamed := len(self.paths) - len(lines):
            lines.append(f"{unnamed} more can't be read.")
        return "\n".join([*lines, "Replace these files, or leave them out of the data."])


def find_duplicates(paths: Sequence[Path], digests: Sequence[str], cache: Path) -> list[Pair]:
    """The pairs of files that show one eye, sorted. `digests` holds each file's `file_key`."""
    places = defaultdict(list)
    for index, digest in enumerate(digests):
        places[digest].append(index)
    stored = cache / "pairs" / f"{key_of(sorted(places), source_key(__name__))}.json"
    try:
        matches = json.loads(stored.read_bytes())
    except (FileNotFoundError, ValueError):
        files = {digest: [paths[index] for index in places[digest]] for digest in sorted(places)}
        matches = _match(files, cache)
        with atomic(stored) as scratch:
            scratch.write_text(json.dumps(matches))
    pairs = [Pair(*both, "identical") for same in places.values() for both in combinations(same, 2)]
    for one, other, kind in matches:
        pairs += [Pair(min(both), max(both), kind) for both in product(places[one], places[other])]
    return sorted(pairs)


def _match(files: Mapping[str, Sequence[Path]], cache: Path) -> list[tuple[str, str, str]]:
    """Two digests and a kind for each match. `files` holds the files that have each digest."""
    if not (digests := list(files)):
        return []
    store = RowStore(cache / "vessels" / source_key(trace_vessels.__module__))

    def vessels(index: int) -> Vessels:
        return Vessels(*(store.read([digests[index]], column)[0] for column in Vessels._fields))

    with ThreadPoolExecutor(allocation.cpus()) as pool:
        _trace_all(files, store, pool)
        links = link(partial(store.read, digests), vessels, pool)
    return [(digests[one], digests[other], kind) for one, other, kind in links]


def _trace_all(files: Mapping[str, Sequence[Path]], store: RowStore, pool: Executor) -> None:
    def trace(digest: str) -> Vessels:
        return trace_vessels(read_image(files[digest][0], at_least=SIZE))

    def compute(digests: Sequence[str]) -> dict[str, Array]:
        columns = zip(*pool.map(trace, digests), strict=True)
        return dict(zip(Vessels._fields, map(np.stack, columns), strict=True))

    try:
        store.fill(files, compute, "Looking for duplicates")
    except UnreadableImageError as first:
        rest = sorted({path for digest in store.missing(files) for path in files[digest]})
        causes = zip(rest, pool.map(_why_unreadable, rest), strict=True)
        raise UnreadableImagesError({path: cause for path, cause in causes if cause}) from first


def _why_unreadable(path: Path) -> str | None:
    try:
        read_image(path, at_least=SIZE)
    except UnreadableImageError as error:
        return str(error)
    return None

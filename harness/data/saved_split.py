"""The splits saved in a work directory, so that a test image never moves into training.

An *official* part is one that the dataset defines, and a *carved* part one that the harness drew. A
*layout* is a hash of the dataset's name, its official parts and the shares asked for. There is a
file for each benchmark and layout. An image that is new to one file takes its part from the other
files that have it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from harness.config.benchmark import Benchmark
from harness.data.split import PARTS
from harness.errors import UserError
from harness.interfaces.task import Array
from harness.registry import registry
from harness.storage.files import atomic
from harness.terminal import say

COLUMNS = ["id", "part", "digest", "path"]
SHARE = "validation share"
FILE_NAME = re.compile(r"(?P<benchmark>.+)-(?P<layout>[0-9a-f]{8})\.csv")
SAME_NAMES = 0.9
"""If this share of ids or file names agrees, another benchmark is taken to have the same images."""


@dataclass(frozen=True)
class Images:
    """The ids, hashes and paths by which images are recognised. Each has an entry per image."""

    ids: Sequence[str]
    digests: Sequence[str]
    paths: Sequence[str]

    @cached_property
    def names(self) -> list[str]:
        """The files' names without extensions. A name that several files share is left empty."""
        stems = [PurePath(path).stem for path in self.paths]
        counts = Counter(PurePath(path).stem for path in set(self.paths))
        return [stem if counts[stem] == 1 else "" for stem in stems]


class _File:
    """The saved split of one benchmark and layout.

    The `.csv` file holds the carved parts, and the `.official` file the official test part.
    """

    def __init__(self, path: Path, *, carved_only: bool = False) -> None:
        match = FILE_NAME.fullmatch(path.name)
        assert match
        self.path, self.benchmark, self.layout = path, match["benchmark"], match["layout"]
        self.official_path = path.with_suffix(".official")
        self.carved, self.official = _read(path), _read(self.official_path)
        self.table = table = self.carved if carved_only else pd.concat([self.carved, self.official])
        self.images = Images(*(table[column].tolist() for column in ("id", "digest", "path")))

    def parts(self, images: Images, clue: str) -> Array:
        """Each image's part, matched by the `Images` field that `clue` names. "" if not found."""
        rows = zip(getattr(self.images, clue), self.table["part"], self.images.digests, strict=True)
        # Skip an id or name whose image is still present: it may now belong to another image.
        present = set(images.digests) if clue in ("ids", "names") else set()
        found = {key: part for key, part, digest in rows if key and digest not in present}
        return np.array([found.get(key, "") for key in getattr(images, clue)], dtype=object)


class SavedSplit:
    """The parts assigned to images so far, under one split name. Use it under a lock.

    With `alone`, other files are not consulted. That is for a test part made of whole sources.
    """

    def __init__(self, splits: Path, benchmark: Benchmark, layout: str, *, alone: bool) -> None:
        name = benchmark.split.name
        folder = splits / "named" / name if name else splits
        self._own = _File(folder / f"{benchmark.name}-{layout}.csv", carved_only=True)
        self._alone = alone
        self._is_new, self._share = self._own.carved.empty, str(benchmark.split.validation)

    def parts(self, images: Images, official: Array) -> tuple[Array, Array]:
        """Each image's saved part (or ""), and whether it may be drawn again for validation.

        It may if it is not a test image, and was assigned under another validation share.
        """
        parts = np.full(len(official), "", dtype=object)
        reopened = np.zeros(len(official), dtype=bool)
        # Once this layout has a file, that holds all the exceptions to the official parts.
        sought = np.isin(official, ["", "train", *["validation"] * self._is_new])
        for clue in "digests", "paths", "ids", "names":
            found = self._own.parts(images, clue) if clue in ("digests", "paths") else ""
            parts = np.where(parts == "", found, parts)
            if (parts[sought] != "").all():
                break
            for file in self._sources(images, clue):
                found = file.parts(images, clue)
                taken = sought & (parts == "") & (found != "")
                parts[taken] = found[taken]
                if not self._has_same_share(file):
                    reopened |= taken & (found != "test")
        if self._is_new and "test" not in official and (kept := (parts == "test").sum()):
            say(f"The saved test part stays: {kept} images. --split NAME would deal a new one.")
        return parts, reopened

    def carved_test(self, images: Images) -> Array:
        """If this layout is new, whether each image is in the previous one's carved test part."""
        last = self._others[0] if self._is_new and self._others else None
        if last and last.benchmark == self._own.benchmark and last.official.empty:
            return np.asarray(last.parts(images, "digests") == "test")
        return np.zeros(len(images.ids), dtype=bool)

    def save(self, images: Images, parts: Array, official: Array) -> None:
        own = self._own
        columns = images.ids, parts, images.digests, images.paths
        rows = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
        carved = rows[(official == "train") | (official != parts)]
        table = pd.concat([own.carved, carved]).drop_duplicates(COLUMNS)
        if len(table) > len(own.carved):
            _write(table.assign(**{SHARE: self._share}), own.path)
        tested = rows[official == "test"]
        if not self._alone and tested.to_numpy().tolist() != own.official.to_numpy().tolist():
            _write(tested, own.official_path)
        with suppress(OSError):
            own.path.touch()

    @cached_property
    def _others(self) -> list[_File]:
        """Other files with a test part: this benchmark's, then this layout's, last used first."""
        own, registered = self._own, registry().benchmarks().keys()
        files = [
            _File(path)
            for path in ([] if self._alone else sorted(own.path.parent.glob("*.csv")))
            if path != own.path and (match := FILE_NAME.fullmatch(path.name))
            # Another benchmark may be this one renamed, unless both are registered.
            if match["benchmark"] == own.benchmark
            or not {match["benchmark"], own.benchmark} <= registered
        ]
        return sorted(
            (file for file in files if (file.table["part"] == "test").any()),
            key=lambda file: (
                file.benchmark != own.benchmark,
                file.layout != own.layout,
                -file.path.stat().st_mtime_ns,
            ),
        )

    def _sources(self, images: Images, clue: str) -> list[_File]:
        """The files in which to look up `clue`.

        Unrelated datasets share ids and names such as 1.jpg, so those count only in related files.
        """
        if clue in ("digests", "paths"):
            return self._others
        names = set(getattr(images, clue)) - {""}

        def related(file: _File) -> bool:
            theirs = set(getattr(file.images, clue)) - {""}
            agree = len(names & theirs) >= SAME_NAMES * len(names | theirs)
            return agree or file.benchmark == self._own.benchmark

        return list(filter(related, [self._own, *self._others]))

    def _has_same_share(self, file: _File) -> bool:
        held = file.carved[file.carved["part"] == "validation"]
        recorded = SHARE in held and self._share in set(held[SHARE])
        return recorded or file.layout == self._own.layout


def _read(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS, dtype=str)
    with suppress(ValueError):
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        if set(COLUMNS) <= set(table) and table["part"].isin(PARTS).all():
            return table
    raise UserError(f"The saved split {path} is damaged. Restore it, or move it elsewhere.")


def _write(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as scratch:
        table.to_csv(scratch, index=False)

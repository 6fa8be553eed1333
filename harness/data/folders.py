"""Finds the tables and images in a data folder."""

import filecmp
import os
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from harness.data.images import IMAGE_SUFFIXES
from harness.errors import UserError, first_few


def files_under(folder: Path) -> list[Path]:
    """Every visible file, sorted. A folder that links lead to is visited once."""
    files: list[Path] = []
    seen: set[Path] = set()
    waiting = deque([folder])
    root = folder.resolve()
    while waiting:
        current = waiting.popleft()
        real = current.resolve()
        if real in seen or real in root.parents:
            continue
        seen.add(real)
        for entry in _visible_entries(current):
            path = current / entry.name
            if entry.is_file():
                files.append(path)
            elif entry.is_dir():
                # Links go last, so that a linked folder is listed under its real name.
                (waiting.append if entry.is_symlink() else waiting.appendleft)(path)
    return sorted(files)


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Can't read the folder {folder}: {error.strerror}.") from None
    return [entry for entry in entries if not is_hidden(entry.name)]


def is_hidden(name: str) -> bool:
    """Whether a file's name is that of a system's or an editor's own file."""
    return name.startswith((".", "~$")) or name == "__MACOSX"  # `~$` marks Excel's lock files.


def is_image(path: Path) -> bool:
    """Whether the suffix is that of an image format that the harness reads."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def matching_paths(paths: Iterable[Path], *patterns: str) -> list[Path]:
    """The paths whose last part matches one of the shell patterns, in any case."""
    return [p for p in paths if any(fnmatchcase(p.name.lower(), x.lower()) for x in patterns)]


def single_file(paths: list[Path], what: str) -> Path:
    """The first of these files, provided that the others are copies of it."""
    if any(not filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]):
        raise UserError(
            f"{what} matches several different files: {first_few([str(path) for path in paths])}. "
            "Keep one of them, or name a folder that holds only one."
        )
    return paths[0]


class ImageIndex:
    """A lookup from the ids in a table to image files: those under `folder`, or just `files`."""

    def __init__(self, folder: Path, files: Iterable[Path] | None = None) -> None:
        self.folder = folder
        self.paths = list(filter(is_image, files_under(folder) if files is None else files))
        self._used: set[Path] = set()
        self._by_stem: dict[str, list[tuple[PurePosixPath, Path]]] = defaultdict(list)
        for path in self.paths:
            name = _normal(str(path.absolute()))
            self._by_stem[name.stem.casefold()].append((name, path))

    def find(self, id: str) -> Path | None:
        """The image that `id` names, which then counts as used.

        An id is a file name or the end of a path, with or without an extension. Case, the
        extension and the path from the folder itself matter only to choose between files.
        """
        wanted = _normal(id)
        suffix = wanted.suffix.lower() if wanted.suffix.lower() in IMAGE_SUFFIXES else ""
        bare = wanted.with_suffix("") if suffix else wanted
        found = [
            (name, path)
            for name, path in self._by_stem.get(bare.name.casefold(), [])
            if _folded(name.with_suffix(""))[-len(bare.parts) :] == _folded(bare)
        ]
        if not found:
            return None
        if len(found) > 1:
            direct = _normal(str(self.folder.absolute())) / bare.parent
            if len(bare.parts) > 1:
                found = [(n, p) for n, p in found if n.parent == direct] or found
            found = [(n, p) for n, p in found if n.stem == bare.name] or found
            found = [(n, p) for n, p in found if n.suffix.lower() == suffix] or found
        paths = [path for _, path in found]
        self._used.update(paths)
        return single_file(paths, f"The id {id!r}")

    def unused(self) -> list[Path]:
        """The images that no id has named so far."""
        return [path for path in self.paths if path not in self._used]


def _normal(name: str) -> PurePosixPath:
    # macOS writes accents decomposed, and Windows writes backslashes.
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _folded(path: PurePosixPath) -> list[str]:
    return [part.casefold() for part in path.parts]

"""`harness clean`: removes caches and other files that results don't need.

Users put files into a work directory too, so only what is known to be the harness's is removed.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from harness.errors import UserError, first_few
from harness.storage.files import PARTIAL
from harness.storage.outputs import SEAL, seal_of
from harness.storage.workspace import COMMANDS, FOLDERS, Workspace
from harness.terminal import say

KEY = "[0-9a-f]{32}"
RANDOM = "[a-z0-9_]{1,8}"
"""What `tempfile` adds to a prefix."""
SCRATCH = f"{re.escape(PARTIAL)}{RANDOM}/"
CACHES = {
    "images": rf"{KEY}/({KEY}\.npy|lock)",
    "features": rf"{KEY}/({KEY}\.npy|lock)",
    "duplicates": rf"\w+/({KEY}\.json|{KEY}/({KEY}\.npy|lock))",
    "ray": f"tmp{RANDOM}/",
    "ui": r".+-\d+\.db",
    "models": f"{re.escape(SEAL)}{KEY}",
    "unpacked": f"{re.escape(SEAL)}{KEY}",
}
TRAINED = {"weights": rf"{KEY}\.safetensors", "checkpoints": rf"{KEY}\.pt"}
"""`CACHES` and `TRAINED` match what the harness writes in each folder. Folders end in a slash."""
SEALED = ("models", "unpacked")
"""Caches in which servers and plugins choose the names. A marker file (`seal`) identifies ours."""


class Space(BaseModel):
    """The result of `clean`: the bytes freed and kept, by kind of content."""

    freed: dict[str, int] = {}
    kept: dict[str, int] = {}
    """What a dry run, or one without `trained`, leaves but could free."""
    foreign: list[str] = []
    """Paths in the caches that were left alone, because the harness didn't write them."""


def clean(workspace: Workspace, *, trained: bool, dry_run: bool, force: bool = False) -> Space:
    """Remove the caches, and with `trained` also weights and checkpoints.

    `force` also removes files in those folders that the harness didn't write.
    """
    if not dry_run and workspace.is_in_use():
        raise UserError("Another command is using this work directory or cache. Let it finish.")
    folders = {p.name: p for p in sorted(workspace.caches.glob("*")) if p.name != COMMANDS}
    weights = {f"trained {name}": workspace.fits / name for name in TRAINED}
    space, places = Space(), defaultdict(list)
    for name, folder in (folders | weights).items():
        pattern = (TRAINED if name in weights else CACHES).get(folder.name)
        for path, ours in _contents(folder, pattern):
            if ours or force:
                places[name].append(path)
            else:
                space.foreign.append(str(path))
    places["interrupted writes"] = [
        path
        for within in ("", *(f"{name}/{deeper}" for name in FOLDERS for deeper in ("", "*/")))
        for path in workspace.root.glob(f"{within}{PARTIAL}*")
        if re.fullmatch(SCRATCH, path.name + "/" * _is_folder(path))
        and not any(map(path.is_relative_to, [workspace.caches, *weights.values()]))
    ]
    for name, paths in places.items():
        freeing = not dry_run and (trained or name not in weights)
        if size := sum(map(_size, paths)):
            (space.freed if freeing else space.kept)[name] = size
        for path in paths if freeing else ():
            _remove(path)
    if space.foreign:
        say(
            f"Left, as not known to be the harness's: {first_few(space.foreign)}. "
            "--force removes them."
        )
    return space


def _contents(top: Path, pattern: str | None) -> Iterator[tuple[Path, bool]]:
    """Each file, or folder that counts as one thing, and whether the harness wrote it."""

    def within(folder: Path) -> Iterator[tuple[Path, bool]]:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(top).as_posix() + "/" * _is_folder(path)
            if re.fullmatch(f"{pattern}|(.*/)?{SCRATCH}", name):
                yield path, not path.is_symlink()
            elif top.name in SEALED:
                yield path, seal_of(path).exists()
            elif _is_folder(path):
                yield from within(path)
            else:
                yield path, False

    if pattern and top.is_dir():
        yield from within(top)
    elif top.exists():
        yield top, False


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _size(path: Path) -> int:
    files = path.rglob("*") if _is_folder(path) else [path]
    return sum(file.lstat().st_size for file in files if not file.is_dir())


def _remove(path: Path) -> None:
    with suppress(OSError):
        if _is_folder(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
        if re.fullmatch(KEY, path.parent.name):
            path.parent.rmdir()  # fails until it is empty

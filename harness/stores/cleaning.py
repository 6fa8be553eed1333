"""`harness clean`: what takes up space that results don't need."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from harness.errors import UserError
from harness.stores.files import PARTIAL
from harness.workspace import COMMANDS, Workspace

TRAINED = ("weights", "checkpoints")


class Space(BaseModel):
    """Bytes, by what takes them up."""

    freed: dict[str, int] = {}
    kept: dict[str, int] = {}
    """What a dry run, or one without `trained`, leaves but could free."""


def clean(workspace: Workspace, *, trained: bool, dry_run: bool) -> Space:
    if not dry_run and workspace.is_in_use():
        raise UserError("Another command is using this work directory or cache. Let it finish.")
    caches = sorted(path for path in workspace.caches.glob("*") if path.name != COMMANDS)
    places = {path.name: [path] for path in caches}
    places |= {f"trained {name}": [workspace.fits / name] for name in TRAINED}
    within = [*caches, *(workspace.fits / name for name in TRAINED)]
    places["interrupted writes"] = [
        path
        for depth in range(3)
        for path in workspace.root.glob("*/" * depth + f"{PARTIAL}*")
        if not any(map(path.is_relative_to, within))
    ]
    space = Space()
    for name, paths in places.items():
        freeing = not dry_run and (trained or not name.startswith("trained"))
        if size := sum(map(_size, paths)):
            (space.freed if freeing else space.kept)[name] = size
        for path in paths if freeing else ():
            shutil.rmtree(path, ignore_errors=True)
    return space


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

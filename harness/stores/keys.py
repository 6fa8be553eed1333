"""Keys made from content: a change to any input must give another key."""

import ast
import hashlib
import json
import sys
import uuid
from collections.abc import Collection
from functools import cache
from pathlib import Path

from harness.interfaces.component import Component

KEY_LENGTH = 32
_READ: dict[tuple[Path, Path], tuple[str, list[Path]]] = {}
"""A file is read once, so that its key stays that of the code which is running."""


def key_of(*parts: object) -> str:
    """The key of JSON-like data. A component counts with its parameters and its source."""
    text = json.dumps(parts, sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


def seed_of(*parts: object) -> int:
    return int(key_of(*parts)[:8], 16)


def file_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


@cache
def source_key(module: str) -> str:
    """The key of an imported module's source, and of all that it may import from its project."""
    # A module typed into a notebook has no file. Nothing stored by another process may match it.
    return key_of(files) if (files := source_files(module)) else uuid.uuid4().hex


def source_files(module: str) -> dict[str, str]:
    """The key of each of those files, by its path within the project."""
    if (file := getattr(sys.modules[module], "__file__", None)) is None:
        return {}
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    # Beside an installed package lie libraries. Beside a checked-out one lie its own modules.
    package = module.partition(".")[0]
    only = package if package == "harness" or root.name.endswith("-packages") else None
    sources: dict[Path, str] = {}
    waiting = [Path(file)]
    while waiting:
        if (path := waiting.pop()) not in sources:
            if (path, root) not in _READ:
                _READ[path, root] = _read_module(path, root, only)
            sources[path], imported = _READ[path, root]
            waiting += imported
    return {path.relative_to(root).as_posix(): key for path, key in sources.items()}


def _read_module(path: Path, root: Path, only: str | None) -> tuple[str, list[Path]]:
    """A file's key, and the files under `root` that any import statement in it names."""
    names: list[list[str]] = []
    for node in ast.walk(ast.parse(path.read_bytes() if path.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = list(path.relative_to(root).parts[: -node.level]) if node.level else []
            base += node.module.split(".") if node.module else []
            names += [base, *([*base, alias.name] for alias in node.names)]
    # In a clone, the harness lies beside a plugin file, but is no part of it.
    own = [name for name in names if name and (name[0] == only if only else name[0] != "harness")]
    places = [root.joinpath(*name) for name in own]
    files = [file for place in places for file in (Path(f"{place}.py"), place / "__init__.py")]
    return file_key(path), [file for file in files if file.is_file()]


def forget_sources(files: Collection[Path]) -> None:
    """Call it before these files, which may have been edited, are run again."""
    source_key.cache_clear()
    for entry in [entry for entry in _READ if entry[0] in files]:
        del _READ[entry]


def _describe(value: object) -> object:
    if not isinstance(value, Component):
        raise TypeError(f"A key can't be made from a {type(value).__name__}.")
    modules = [cls.__module__ for cls in type(value).__mro__ if issubclass(cls, Component)]
    return [value.spec(), [source_key(module) for module in modules]]

"""Keys made from content: a change to any input must give another key."""

import ast
import hashlib
import json
import sys
from functools import cache
from pathlib import Path

from harness.interfaces.component import Component

KEY_LENGTH = 32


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
    """The key of an imported module's source, and of all it imports from its own package."""
    package = module.partition(".")[0]
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        file = getattr(sys.modules.get(name), "__file__", None)
        if name not in sources and name.partition(".")[0] == package and file:
            sources[name], imported = _read_module(file, sys.modules[name].__package__ or "")
            waiting += imported
    return key_of(sources)


@cache
def _read_module(file: str, package: str) -> tuple[str, list[str]]:
    """A module's key, and the names it imports when it loads."""
    if not file.endswith(".py"):
        return file_key(Path(file)), []
    imported = []
    for node in ast.parse(Path(file).read_bytes()).body:
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else None
            base = ".".join(filter(None, [above, node.module]))
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return file_key(Path(file)), imported


def _describe(value: object) -> object:
    if not isinstance(value, Component):
        raise TypeError(f"A key can't be made from a {type(value).__name__}.")
    modules = [cls.__module__ for cls in type(value).__mro__ if issubclass(cls, Component)]
    return [value.spec(), [source_key(module) for module in modules]]

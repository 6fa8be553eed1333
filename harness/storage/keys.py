"""Keys made from content: a change to any input must give another key."""

import hashlib
import json
import uuid
from collections.abc import Collection
from functools import cache
from pathlib import Path

from harness.interfaces.component import Component
from harness.storage.sources import parsed_files, source_files

KEY_LENGTH = 32


def key_of(*parts: object) -> str:
    """A hash of JSON-like data, for a cache key. A component counts by its parameters and code."""
    text = json.dumps(parts, sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


def seed_of(*parts: object) -> int:
    """A random seed derived from these values. The same values give the same seed."""
    return int(key_of(*parts)[:8], 16)


def file_key(path: Path) -> str:
    """A digest of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


@cache
def source_key(module: str) -> str:
    """A hash of an imported module's code, and of all that it imports from its own project."""
    # A module typed into a notebook has no file. Nothing stored by another process may match it.
    return key_of(files) if (files := source_files(module)) else uuid.uuid4().hex


def forget_sources(files: Collection[Path]) -> None:
    """Drop the cached hashes of these files. Call it before running them again after an edit."""
    source_key.cache_clear()
    for file in files:
        parsed_files.pop(file, None)


def _describe(value: object) -> object:
    if not isinstance(value, Component):
        raise TypeError(f"A key can't be made from a {type(value).__name__}.")
    modules = [cls.__module__ for cls in type(value).__mro__ if issubclass(cls, Component)]
    return [value.spec(), [source_key(module) for module in modules]]

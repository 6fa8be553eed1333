"""The work directory and the data, served to other nodes by an actor beside the command."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayTaskError

from harness.data.image_store import ImageStore
from harness.execution.context import WorkerContext
from harness.heartbeat import beat
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array
from harness.registry import build
from harness.storage.files import LocalFiles, atomic
from harness.storage.rows import RowStore

CHUNK = 2**24


class ArtifactServer:
    """A Ray actor beside the command, which gives other nodes images, features and weights."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._files = context, LocalFiles(context.workspace.fits)
        self._images: dict[str, ImageStore] = {}
        self._features: dict[str, RowStore] = {}

    @cached_property
    def _paths(self) -> dict[str, Path]:
        self._context.load_plugins(None)
        corpora = [trainer.corpus for trainer in pickle.loads(self._context.trainers)]
        return {d: path for c in corpora for d, path in zip(c.digests, c.paths, strict=True)}

    def images(self, steps: list[dict[str, Any]], size: int, digests: Sequence[str]) -> Array:
        paths = [self._paths[digest] for digest in digests]
        built = [build(Preprocessor, spec) for spec in steps]
        store = ImageStore(self._context.workspace.cache("images"), built, size)
        store = self._images.setdefault(store.key, store)
        store.fill(digests, paths)
        return store.read(digests)

    def stored_features(self, store: str, keys: Sequence[str]) -> list[str]:
        rows = RowStore(self._context.workspace.cache("features") / store)
        missing = set(self._features.setdefault(store, rows).missing(keys))
        return [key for key in keys if key not in missing]

    def features(self, store: str, keys: Sequence[str]) -> Mapping[str, Array]:
        return {name: self._features[store].read(keys, name) for name in ("map", "summary")}

    def size(self, name: str) -> int | None:
        return self._files.size(name)

    def read(self, name: str) -> list[Any]:
        """References to the chunks of a file of the context, or of a stored one, if it exists."""
        try:
            return _chunks(self._context.files.get(name) or self._files.folder / name)
        except FileNotFoundError:
            return []

    def write(self, name: str, chunks: list[Any]) -> None:
        with self._files.writing(name) as path:
            _join(chunks, path)

    def remove(self, name: str) -> None:
        self._files.remove(name)


class RemoteOrigin:
    """The `ArtifactServer`, as the stores of another node use it."""

    def __init__(self, server: Any, scratch: Path) -> None:
        self._server, self._scratch = server, scratch

    def images(self, steps: Sequence[Preprocessor], size: int, digests: Sequence[str]) -> Array:
        pixels: Array = self._ask("images", [step.spec() for step in steps], size, digests)
        return pixels

    def stored_features(self, store: str, keys: Sequence[str]) -> list[str]:
        return list(self._ask("stored_features", store, keys))

    def features(self, store: str, keys: Sequence[str]) -> Mapping[str, Array]:
        return dict(self._ask("features", store, keys))

    def size(self, name: str) -> int | None:
        size: int | None = self._ask("size", name)
        return size

    def copy(self, name: str, path: Path) -> None:
        if chunks := self._ask("read", name):
            with atomic(path, durable=False) as scratch:
                _join(chunks, scratch)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            self.copy(name, path := Path(folder, Path(name).name))
            yield path

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield (path := Path(folder, Path(name).name))
            self._ask("write", name, _chunks(path))

    def remove(self, name: str) -> None:
        self._ask("remove", name)

    def _ask(self, method: str, *arguments: object) -> Any:
        try:
            return ray.get(getattr(self._server, method).remote(*arguments))
        except RayTaskError as error:
            raise error.cause from None


def _chunks(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return [ray.put(chunk) for chunk in iter(partial(file.read, CHUNK), b"")]


def _join(chunks: list[Any], path: Path) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(ray.get(chunk))
            beat()

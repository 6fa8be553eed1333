"""Writes that either happen whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`atomic`, for a path that the user chose."""
    try:
        with atomic(path) as scratch:
            yield scratch
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}.") from None

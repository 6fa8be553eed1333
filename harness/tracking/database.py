"""The work directory's own MLflow database, kept at the installed MLflow's schema."""

import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import mlflow.db
import sqlalchemy

from harness.storage.files import PARTIAL
from harness.tracking.address import database_uri

POOL = "MLFLOW_SQLALCHEMYSTORE_POOLCLASS"


def migrate(path: Path) -> None:
    """Create the database, or migrate it if its schema is from an earlier MLflow.

    MLflow can't go on from migrations that were interrupted, so they run on a copy. That is
    written back in one transaction, and into the same file, which others may have open.
    """
    major, minor, patch = (int(part) for part in re.findall(r"\d+", mlflow.__version__)[:3])
    installed = major * 10**6 + minor * 10**3 + patch
    with _connected(path) as stored:
        if stored.execute("PRAGMA user_version").fetchone()[0] >= installed:
            return
        with (
            tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as folder,
            _connected(scratch := Path(folder, path.name)) as copy,
            without_pooling(),
        ):
            stored.backup(copy)
            mlflow.db.upgrade.main([database_uri(scratch)], standalone_mode=False)
            copy.execute(f"PRAGMA user_version = {installed}")
            copy.backup(stored)


@contextmanager
def without_pooling() -> Iterator[None]:
    """A store that MLflow opens in this block reconnects for each call."""
    ours = POOL not in os.environ
    os.environ.setdefault(POOL, "NullPool")
    try:
        yield
    finally:
        if ours:
            del os.environ[POOL]


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    engine = sqlalchemy.create_engine(database_uri(path), poolclass=sqlalchemy.NullPool)
    with closing(engine.raw_connection()) as connection:
        assert connection.driver_connection
        yield connection.driver_connection

"""MLflow's client, used by one command at a time, with errors that a user can be shown."""

import heapq
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import sqlalchemy
from mlflow import MlflowClient

from harness.errors import FatalError
from harness.storage.files import needing_room
from harness.storage.locks import locked
from harness.storage.workspace import Workspace
from harness.tracking import database
from harness.tracking.address import (
    database_uri,
    experiment_prefix,
    team_uri,
    without_credentials,
    without_password,
)

MOST_EXPERIMENTS = 100
"""The most experiments that one search for runs may name. This is Databricks' limit."""


class TrackingError(FatalError):
    """MLflow's database or server can't be used."""


class Client:
    """A wrapper that has the methods of `MlflowClient`.

    Each call but a transfer of artifacts holds the work directory's MLflow lock. Failures are
    raised as `TrackingError`, with no password in the message.
    """

    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs what it then raises
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        self._workspace, self._has_lock = workspace, False
        self._uri = team_uri() or database_uri(workspace.database)
        with self.exclusive(), self._as_tracking_errors():
            if not team_uri():
                database.migrate(workspace.database)
            # On a shared disk, another machine's writes show only in a newly opened file.
            with database.without_pooling() if "nolock=1" in self._uri else nullcontext():
                self._client = MlflowClient(self._uri)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            is_transfer = name.endswith("_artifacts")  # it may take minutes, so it holds no lock
            with nullcontext() if is_transfer else self.exclusive(), self._as_tracking_errors():
                return getattr(self._client, name)(*arguments, **options)

        return call

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the lock that keeps this work directory's other commands out of MLflow."""
        if self._has_lock or not self._workspace.exists:  # a colleague may read without one
            yield
            return
        with locked(self._workspace.root / "mlflow.lock"):
            self._has_lock = True
            try:
                yield
            finally:
                self._has_lock = False

    def experiment_of(self, benchmark: str) -> Any:
        return self.get_experiment_by_name(experiment_prefix() + benchmark)

    def benchmarks(self) -> dict[str, str]:
        """The benchmark's name by experiment id, for each experiment that has our prefix."""
        prefix = experiment_prefix()
        return {
            found.experiment_id: found.name.removeprefix(prefix)
            for found in _all_pages(self.search_experiments)
            if found.name.startswith(prefix)
        }

    def search(self, experiments: list[str], query: str) -> Iterator[Any]:
        """The runs of these experiments that match the query, newest first."""
        found = (
            _all_pages(self.search_runs, experiments[at : at + MOST_EXPERIMENTS], query)
            for at in range(0, len(experiments), MOST_EXPERIMENTS)
        )
        return iter(heapq.merge(*found, key=lambda run: -run.info.start_time))

    def move_artifacts(self, old: str, new: str) -> None:
        """Point runs at a moved artifact folder. MLflow has no call for that, so this uses SQL."""
        statements = (
            "UPDATE experiments SET artifact_location = :new WHERE artifact_location = :old",
            "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
            "WHERE substr(artifact_uri, 1, length(:old) + 1) = :old || '/'",
        )
        engine = sqlalchemy.create_engine(self._uri, poolclass=sqlalchemy.NullPool)
        with self.exclusive(), self._as_tracking_errors(), engine.begin() as connection:
            for statement in statements:
                connection.execute(sqlalchemy.text(statement), {"old": old, "new": new})

    @contextmanager
    def _as_tracking_errors(self) -> Iterator[None]:
        try:
            with needing_room(self._workspace.root):
                yield
        except FatalError:
            raise
        except Exception as error:  # its own, or those of SQLAlchemy, a driver or requests
            why = re.sub(r"\s+", " ", without_password(str(error)))[:400]
            where = without_credentials(self._uri)
            raise TrackingError(f"Can't use MLflow at {where}: {why}") from None


def _all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        yield from (page := search(*arguments, page_token=token))
        if not (token := page.token):
            return

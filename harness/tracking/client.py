"""MLflow's client, used by one command at a time, with errors that a user can be shown."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import sqlalchemy
from mlflow import MlflowClient

from harness.errors import FatalError
from harness.stores.files import needing_room
from harness.stores.locks import locked
from harness.tracking import database
from harness.tracking.address import team_uri, tracking_uri, without_credentials, without_password
from harness.workspace import Workspace


class TrackingError(FatalError):
    pass


class Client:
    """It has the methods of `MlflowClient`."""

    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs what it then raises
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        self._workspace, self._uri, self._holding = workspace, tracking_uri(workspace), False
        with self.alone(), self._explained():
            if not team_uri():
                database.migrate(workspace.database)
            # On a shared disk, another machine's writes show only in a newly opened file.
            with database.reopening() if "nolock=1" in self._uri else nullcontext():
                self._client = MlflowClient(self._uri)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            with ExitStack() as stack:
                if not name.endswith("_artifacts"):  # a transfer may take minutes
                    stack.enter_context(self.alone())
                stack.enter_context(self._explained())
                return getattr(self._client, name)(*arguments, **options)

        return call

    @contextmanager
    def alone(self) -> Iterator[None]:
        """No other command in this work directory uses MLflow during the block."""
        if self._holding:
            yield
            return
        with locked(self._workspace.root / "mlflow.lock"):
            self._holding = True
            try:
                yield
            finally:
                self._holding = False

    def search(self, experiments: list[str], query: str) -> Iterator[Any]:
        """Runs, newest first."""
        token = None
        while True:
            page = self.search_runs(experiments, query, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def move_artifacts(self, old: str, new: str) -> None:
        """MLflow stores their absolute address, and has no call to change it."""
        statements = (
            "UPDATE experiments SET artifact_location = :new WHERE artifact_location = :old",
            "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
            "WHERE substr(artifact_uri, 1, length(:old) + 1) = :old || '/'",
        )
        engine = sqlalchemy.create_engine(self._uri, poolclass=sqlalchemy.NullPool)
        with self.alone(), self._explained(), engine.begin() as connection:
            for statement in statements:
                connection.execute(sqlalchemy.text(statement), {"old": old, "new": new})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with needing_room(self._workspace.root):
                yield
        except FatalError:
            raise
        except Exception as error:  # its own, or those of SQLAlchemy, a driver or requests
            why = re.sub(r"\s+", " ", without_password(str(error)))[:400]
            where = without_credentials(self._uri)
            raise TrackingError(f"Can't use MLflow at {where}: {why}") from None

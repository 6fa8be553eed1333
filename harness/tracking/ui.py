"""MLflow's own web interface, on loopback, for the user who started it alone."""

import html
import os
import shutil
import socket
import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import cast
from urllib.parse import urlencode

import uvicorn
from starlette.types import ASGIApp

from harness.errors import UserError
from harness.storage.workspace import Workspace
from harness.terminal import console, say
from harness.tracking.access import TokenGuard
from harness.tracking.address import (
    database_uri,
    has_runs,
    on_local_disk,
    team_uri,
    without_credentials,
)
from harness.tracking.client import Client

HOST = "127.0.0.1"


def require_servable(workspace: Workspace) -> None:
    if (team := team_uri()) and team.startswith(("http", "databricks")):
        raise UserError(f"Runs go to {without_credentials(team)}. Open that in a browser.")
    if not has_runs(workspace):
        raise UserError(f"{workspace.root} holds no runs. Name a work directory with --workdir.")


def serve(workspace: Workspace, port: int, experiment: str, order: str) -> None:
    """Serve MLflow's interface until interrupted, with runs sorted by the metric `order`."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UserError(f"Can't use port {port}: {error.strerror}. Pass another --port.") from None
    with listener, tempfile.TemporaryDirectory(prefix="fundus-harness-") as private:
        app = _mlflow(team_uri() or _database(workspace, Path(private)), workspace.artifacts)
        guard = TokenGuard(app, cookie=f"harness-ui-{port}")
        view = urlencode({"workflowType": "machine_learning", "orderByKey": f"metrics.`{order}`"})
        page = f"#/experiments/{experiment}/runs?{view}" if experiment else ""
        link = f"http://{HOST}:{port}/?token={guard.token}{page}"
        say(f"MLflow is at {link}\nKeep that link to yourself. Ctrl-C stops it.")
        if console.is_terminal:
            _open_browser(link, Path(private))
        config = uvicorn.Config(guard, lifespan="off", access_log=False, log_level="warning")
        uvicorn.Server(config).run([listener])


def _mlflow(store: str, artifacts: Path) -> ASGIApp:
    """The application that `mlflow ui` runs. That command would give it an unguarded port."""
    os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = "mlflow-artifacts:/"
    os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = str(artifacts)
    os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
    from mlflow.server.fastapi_app import app

    return cast(ASGIApp, app)


def _open_browser(link: str, private: Path) -> None:
    """Open the link through a private file, since anyone can read a browser's command line."""
    page = private / "open.html"
    page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">')
    os.environ.pop("TERM", None)  # or a text browser would take over the terminal
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


def _database(workspace: Workspace, private: Path) -> str:
    """The URI to serve. The server relies on SQLite's locks, so off a local disk it gets a copy."""
    if on_local_disk(workspace.database):
        return database_uri(workspace.database)
    say("The work directory is not on a local disk, so this shows the runs as they are now.")
    with Client(workspace).exclusive():
        return database_uri(shutil.copyfile(workspace.database, private / "mlflow.db"))

"""MLflow's own web interface, on loopback only: it has no authentication."""

import os
import shutil
import socket
import subprocess
import sys
from typing import NoReturn
from urllib.parse import urlencode

from harness.errors import UserError
from harness.stores.files import atomic
from harness.terminal import console, say
from harness.tracking.address import database_uri, on_local_disk, team_uri, without_credentials
from harness.tracking.client import Client
from harness.workspace import Workspace

HOST = "127.0.0.1"


def serve(workspace: Workspace, port: int, experiment: str | None, order: str) -> NoReturn:
    """Become the MLflow server, until it is interrupted. Runs are shown by the metric `order`."""
    if (team := team_uri()) and team.startswith("http"):
        raise UserError(f"Runs go to {without_credentials(team)}. Open that in a browser.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"Can't use port {port}: {error.strerror}. Pass another --port.") from None
    view = urlencode({"workflowType": "machine_learning", "orderByKey": f"metrics.`{order}`"})
    page = f"#/experiments/{experiment}/runs?{view}" if experiment else ""
    address = f"http://{HOST}:{port}/{page}"
    say(f"MLflow is starting at {address}\nCtrl-C stops it.")
    if console.is_terminal:
        subprocess.Popen([sys.executable, "-m", "harness.tracking.browser", address])
    settings = {  # in the environment, where `ps` doesn't show a password
        "MLFLOW_BACKEND_STORE_URI": team or _database(workspace, port),
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "ui", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(workspace.artifacts)]
    command += ["--uvicorn-opts", "--no-access-log"]
    os.execve(sys.executable, command, os.environ | settings)


def _database(workspace: Workspace, port: int) -> str:
    """The server knows only SQLite's locks. Where those can't be trusted, it gets a copy."""
    if on_local_disk(workspace.database):
        return database_uri(workspace.database)
    say("The work directory is not on a local disk, so this shows the runs as they are now.")
    copy = workspace.cache("ui") / f"{socket.gethostname()}-{port}.db"
    with Client(workspace).alone(), atomic(copy) as scratch:
        shutil.copyfile(workspace.database, scratch)
    return database_uri(copy)

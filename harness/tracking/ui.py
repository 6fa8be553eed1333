"""MLflow's own web interface, on loopback only: it has no authentication."""

import os
import socket
import subprocess
import sys
from typing import NoReturn
from urllib.parse import urlencode

from harness.errors import UserError
from harness.terminal import console, say
from harness.tracking.address import team_uri, tracking_uri, without_credentials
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
    settings = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(workspace),  # not where `ps` would show it
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "ui", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(workspace.artifacts)]
    command += ["--uvicorn-opts", "--no-access-log"]
    os.execve(sys.executable, command, os.environ | settings)

"""Where runs go."""

import os
import re

from harness.workspace import Workspace


def tracking_uri(workspace: Workspace) -> str:
    return team_uri() or f"sqlite:///{workspace.root / 'mlflow.db'}"


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)

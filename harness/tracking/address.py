"""The address of MLflow's database or server, and how to keep its password out of messages."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from harness.storage.workspace import Workspace

LOCAL_FILE_SYSTEMS = (
    *("apfs", "btrfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "hfs"),
    *("ntfs", "overlay", "refs", "tmpfs", "xfs", "zfs"),
)
DATABRICKS = r"databricks($|://)|https://[^/]*\.(databricks\.com|azuredatabricks\.net)(/|:|$)"
SHORT_PASSWORD = 5
"""A password this short is masked only as a whole word, since it may occur by chance in others."""


def team_uri() -> str | None:
    """The address of a team's MLflow, or None if runs go to the work directory."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def has_runs(workspace: Workspace) -> bool:
    """Whether there is a server or a database to ask."""
    return bool(team_uri()) or (workspace.exists and workspace.database.exists())


def experiment_prefix() -> str:
    """What comes before a benchmark's name in its experiment's.

    On Databricks that name is an absolute path, in a folder of the workspace that exists.
    """
    if not (team := team_uri()):
        return ""
    usual = "/Shared/fundus-harness-" if re.match(DATABRICKS, team) else ""
    return os.environ.get("HARNESS_EXPERIMENT_PREFIX") or usual


def database_uri(path: Path) -> str:
    """The SQLite file's URI.

    On a network disk SQLite's locks may fail or do nothing, so they are turned off there, and
    `Client.exclusive` does the locking.
    """
    from sqlalchemy import URL

    if on_local_disk(path):
        return URL.create("sqlite", database=str(path)).render_as_string()
    # Without the driver's name, MLflow would take `file:` for a folder and create it.
    query = {"uri": "true", "nolock": "1"}
    return URL.create("sqlite+pysqlite", database=path.as_uri(), query=query).render_as_string()


def on_local_disk(path: Path) -> bool:
    import psutil

    mounts = {Path(one.mountpoint): one.fstype for one in psutil.disk_partitions(all=True)}
    kind = next((mounts[folder] for folder in path.parents if folder in mounts), "")
    return kind.lower() in LOCAL_FILE_SYSTEMS


def without_credentials(text: str) -> str:
    """The text, with no user or password in its addresses."""
    if found := _credentials():  # the password may hold a slash
        text = text.replace(f"://{found[1]}@", "://")
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def without_password(error: str) -> str:
    """The error, with the password masked wherever a library quotes it, in whole or in part."""
    error = without_credentials(error)
    password = found[2] if (found := _credentials()) else ""
    for secret in filter(None, (password, unquote(password), password.partition("/")[0])):
        pattern = re.escape(secret)
        if len(secret) <= SHORT_PASSWORD:
            pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
        error = re.sub(pattern, "***", error)
    return error


def _credentials() -> re.Match[str] | None:
    """A match in the team's address: group 1 is `user:password`, and group 2 the password."""
    return re.search(r"://([^:]*:?(.*))@", team_uri() or "")

"""Closing the runs that a command leaves running, even one that was killed outright."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import FatalError
from harness.storage.files import needing_room
from harness.storage.keys import key_of
from harness.storage.locks import is_held
from harness.storage.workspace import Workspace, this_command
from harness.tracking.address import has_runs, team_uri, without_credentials
from harness.tracking.client import Client, TrackingError


@contextmanager
def closing_runs(workspace: Workspace) -> Iterator[None]:
    """Mark as killed the runs that this command leaves running, and those of dead commands.

    A command keeps a marker file until its runs are closed. If it dies, the next command finds the
    marker and closes them.
    """
    server = key_of(without_credentials(team_uri() or ""))[:8]
    own = workspace.commands / f"{this_command()}.{server}"
    with workspace.in_use():
        for marker in workspace.commands.glob(f"*.{server}"):
            if not is_held(marker.with_suffix(".lock")):
                _close_runs(workspace, marker)
        with needing_room(workspace.root):
            own.touch()
        try:
            yield
        except TrackingError:
            raise
        except BaseException:
            with suppress(FatalError):
                _close_runs(workspace, own)
            raise
        _close_runs(workspace, own)


def _close_runs(workspace: Workspace, marker: Path) -> None:
    query = f"tags.`harness.command` = '{marker.stem}' and attributes.status = 'RUNNING'"
    if has_runs(workspace):  # creating one would hold up an error message
        with (client := Client(workspace)).exclusive():
            for run in list(client.search(list(client.benchmarks()), query)):
                client.set_terminated(run.info.run_id, "KILLED")
    marker.unlink(missing_ok=True)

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
def attended(workspace: Workspace) -> Iterator[None]:
    """For a command that logs runs. It leaves a note until they are all closed."""
    server = key_of(without_credentials(team_uri() or ""))[:8]
    own = workspace.commands / f"{this_command()}.{server}"
    with workspace.in_use():
        for note in workspace.commands.glob(f"*.{server}"):
            if not is_held(note.with_suffix(".lock")):
                _close_runs(workspace, note)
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


def _close_runs(workspace: Workspace, note: Path) -> None:
    query = f"tags.`harness.command` = '{note.stem}' and attributes.status = 'RUNNING'"
    if has_runs(workspace):  # creating one would hold up an error message
        with (client := Client(workspace)).alone():
            for run in list(client.search(list(client.benchmarks()), query)):
                client.set_terminated(run.info.run_id, "KILLED")
    note.unlink(missing_ok=True)

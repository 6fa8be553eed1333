"""Finding the folder of the model that a user names."""

import re
from pathlib import Path

from harness.errors import UserError, first_few
from harness.storage.files import atomic
from harness.storage.outputs import seal
from harness.storage.workspace import Workspace
from harness.tracking.address import team_uri


def model_folder(run: str | Path, workdir: Path) -> Path:
    """The folder of a saved model, which is downloaded if it is only on the team's server.

    `run` is an exported folder or a run's id. For a local run, the start of its id is enough.
    """
    if Path(run).is_dir():
        return Path(run)
    if not re.fullmatch("[0-9a-f]{6,32}", name := str(run)):
        raise UserError(f"{name} is neither a folder nor a run id. `harness leaderboard` has ids.")
    workspace = Workspace.find(workdir)
    folders = (workspace.run_files(path.name) for path in workspace.artifacts.glob(f"{name}*"))
    found = [folder / "model" for folder in folders if (folder / "model").is_dir()]
    if len(found) > 1:
        ids = [folder.parts[-3] for folder in found]
        raise UserError(f"Several runs start with {name}: {first_few(ids)}.")
    if found:
        return found[0]
    if not team_uri():
        raise UserError(
            f"{workspace.root} has no model of run {name}. Results have models, trials don't: "
            "`harness leaderboard BENCHMARK --json` lists their ids."
        )
    if not workspace.exists:
        workspace = Workspace.temporary()
    if not (folder := workspace.cache("models") / name).is_dir():
        from harness.tracking.client import Client

        with atomic(folder) as scratch:
            fetched = Client(workspace).download_artifacts(name, "model", str(scratch.parent))
            Path(fetched).rename(scratch)
        seal(folder)
    return folder

"""A work directory on a file system whose locks don't reach other machines.

Two FUSE mounts of one folder stand in for two NFS clients: each has its own locks and cache.
"""

import fcntl
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from browsing import browser, harness_ui
from harness import api
from harness.storage import locks
from harness.tracking.address import on_local_disk
from searching import GATED, bench, eventually

WRITER = """
import sys
from harness.tracking.store import Tracker
from harness.storage.workspace import Workspace

tracker = Tracker(Workspace.open(sys.argv[1]), "busy")
for number in range(40):
    run = tracker.open(str(number), "shared", "trial", {"number": number})
    run.log({sys.argv[1][-1]: number})
"""


@pytest.fixture
def clients(tmp_path):
    (tmp_path / "server").mkdir()
    uncached = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
    with ExitStack() as stack:
        for name in "ab":
            (tmp_path / name).mkdir()
            mount = ["bindfs", "-o", uncached, tmp_path / "server", tmp_path / name]
            if not shutil.which("bindfs") or subprocess.run(mount).returncode:
                pytest.skip("needs bindfs, and leave to mount it")
            stack.callback(subprocess.run, ["umount", "--lazy", tmp_path / name])
        yield tmp_path / "a", tmp_path / "b"


def test_two_machines_share_a_work_directory(clients, demo_folder, tmp_path):
    with (clients[0] / "probe").open("w") as one, (clients[1] / "probe").open("w") as other:
        for file in one, other:  # both get it, as two SQLites would
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not on_local_disk(clients[0] / "mlflow.db")
    table = (*GATED, "--only", "densenet121", "--seeds", 2)
    for commands in (
        [[sys.executable, "-c", WRITER, client] for client in clients],
        [bench(demo_folder, client, *table) for client in clients],
    ):
        running = [subprocess.Popen(command, cwd=tmp_path) for command in commands]
        assert [process.wait() for process in running] == [0, 0]

    with closing(sqlite3.connect(tmp_path / "server" / "mlflow.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        count = "SELECT count(*) FROM "
        assert database.execute(f"{count} runs").fetchone() == (40 + 2,)
        assert database.execute(f"{count} metrics WHERE key IN ('a', 'b')").fetchone() == (80,)
    assert len(api.leaderboard("demo", clients[1]).rows) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "server"]
    with harness_ui(clients[0]) as (_, link, url):
        (visit := browser())(link)
        assert (
            b"busy" in visit(f"{url}/ajax-api/2.0/mlflow/experiments/search?max_results=9").read()
        )


HOLDER = """
import pathlib, signal, sys, time
signal.signal(signal.SIGINT, getattr(signal, sys.argv[2]))
from harness.storage import locks
locks.LEASE = 1
with locks.locked(pathlib.Path(sys.argv[1])):
    for _ in range(600):
        time.sleep(0.1)
"""


@pytest.mark.parametrize("on_ctrl_c", ["default_int_handler", "SIG_IGN"])
def test_a_lock_outlives_its_lease_only_while_its_holder_runs(tmp_path, monkeypatch, on_ctrl_c):
    monkeypatch.setattr(locks, "LEASE", 1)
    path = tmp_path / "lock"
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, path, on_ctrl_c], stderr=-1, text=True
    ) as holder:
        assert eventually(path.exists)
        assert not eventually(lambda: not locks.is_held(path), seconds=2)
        holder.send_signal(signal.SIGSTOP)  # stopped, it is as silent as a machine that has gone
        with locks.locked(path):
            holder.send_signal(signal.SIGCONT)
            assert "while this one was suspended" in holder.communicate()[1]
    assert holder.returncode < 0  # a signal ended it

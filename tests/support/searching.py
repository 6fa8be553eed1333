"""Running `harness bench` in real processes, where possible with no network but loopback."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from mlflow import MlflowClient

from conftest import isolation

FAULTS = Path(__file__).with_name("faults.py")
GATED = (
    *("--plugin", FAULTS, "--set", "backbone=small", "--set", "head=gated"),
    *("--set", "preprocess=gated", "--set", "image_size=32"),
)
"""The options for quick trainings that `faults.py` can halt."""


def bench(data, workdir, *options):
    words = ["bench", "demo", "--json", "--data", data, "--workdir", workdir, *options]
    return [sys.executable, "-m", "harness", *map(str, words)]


def finish(command, status=0, **environment):
    """The first row, and what was shown on the way."""
    done = subprocess.run(
        [*isolation(), *command], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    printed = json.loads(done.stdout or "{}")
    return printed["rows"][0] if "rows" in printed else printed, done.stderr


def search(data, workdir, *options, wrapper=(), status=0, **environment):
    return finish([*wrapper, *bench(data, workdir, "--search", *options)], status, **environment)


def halted(command, stage, folder, **environment):
    """The command's process, once it has come to a halt at that stage."""
    (sign := folder / "halted").unlink(missing_ok=True)
    environment |= {"HALT_AT": stage, "FAULT_FOLDER": str(folder)}
    with (folder / "output").open("w") as output:
        process = psutil.Popen(
            [*isolation(), *command],
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    while not sign.exists():
        assert process.poll() is None, (folder / "output").read_text()
        time.sleep(0.1)
    return process


def epochs_trained(folder):
    return (folder / "epochs").read_text().split()


def resumed_after_one_epoch(folder):
    return (folder / "starts").read_text().split().count("2")


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def runs(workdir, kind):
    client = MlflowClient(f"sqlite:///{workdir / 'mlflow.db'}")
    found = client.search_runs(["1"], f"tags.`harness.kind` = '{kind}'")
    return sorted(found, key=lambda run: run.info.run_name)


def of_stage(workdir, stage):
    return [run for run in runs(workdir, "trial") if run.data.params["stage"] == stage]

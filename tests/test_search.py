"""Whole searches, in real processes. Where the system allows, they have no network but loopback."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient

from conftest import isolation
from harness import api


def command(data, workdir, *options):
    harness = [sys.executable, "-m", "harness", "bench", "demo", "--search", "--json"]
    return [*harness, "--data", str(data), "--workdir", str(workdir), *options]


def search(data, workdir, *options, wrapper=(), status=0):
    done = subprocess.run(
        [*isolation(), *wrapper, *command(data, workdir, *options)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["rows"][0], done.stderr


def runs(workdir, kind):
    client = MlflowClient(f"sqlite:///{workdir / 'mlflow.db'}")
    found = client.search_runs(["1"], f"tags.`harness.kind` = '{kind}'")
    return sorted(found, key=lambda run: run.info.run_name)


def of_stage(workdir, stage):
    return [run for run in runs(workdir, "trial") if run.data.params["stage"] == stage]


def test_a_local_search_stays_on_loopback(demo_folder, workdir, tmp_path, monkeypatch):
    if not (isolation() and shutil.which("strace")):
        pytest.skip("needs strace, ip, and leave to make a network namespace")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    calls, trace = "trace=connect,bind,sendto,sendmsg,execve", tmp_path / "trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "200", "-e", calls, "-o", str(trace)]
    search(demo_folder, workdir, "--trials", "3", wrapper=tracer)
    text = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in text
    assert "raylet" in text and "dashboard/dashboard.py" not in text


def test_a_search_tries_everything_and_is_done_once(demo_folder, workdir):
    row, shown = search(demo_folder, workdir, "--trials", "30")
    assert row["test"]["model_score"] > 0.7  # chance is about 0.43
    assert "Plan for 30 trials" in shown and "best 0." in shown
    assert not re.search("INFO|WARNING|Traceback|pid=", shown)

    [parent], trials = runs(workdir, "search"), runs(workdir, "trial")
    assert {run.info.status for run in [parent, *trials]} == {"FINISHED"}
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent.info.run_id}
    assert not [name for run in trials for name in run.data.metrics if "test" in name]
    [result] = runs(workdir, "result")
    chosen = trials[int(result.data.params["trial"])]
    assert row["validation"]["model_score"] == pytest.approx(
        chosen.data.metrics["validation.model_score"]
    )
    assert "true" in [v for k, v in result.data.params.items() if k.endswith("with_validation")]
    heads = of_stage(workdir, "heads")
    assert (len(heads), len(of_stage(workdir, "fine-tuning"))) == (29, 1)
    assert Counter(run.data.tags["harness.state"] for run in heads)["pruned"] >= 3
    tried = pd.DataFrame(run.data.params for run in trials).nunique()
    varied = ["backbone.model", "head.layers", "head.k", "batch_size", "sampler", "learning_rate"]
    assert (tried[varied] > 1).all() and tried["head"] == 12 and tried["ensembler.a"] > 1

    page = api.report("demo", workdir / "report.html", workdir=workdir).read_text()
    assert 'alt="Parameter importance"' in page

    again, shown = search(demo_folder, workdir, "--trials", "30")
    assert again == row and "Ray" not in shown and len(runs(workdir, "trial")) == len(trials)


def test_a_search_repeats_exactly_through_a_kill_and_with_other_test_labels(demo_folder, tmp_path):
    options = "--only", "ievit-dpd", "--workers", "1", "--trials", "8"
    plain, _ = search(demo_folder, tmp_path / "plain", *options)
    assert {run.data.params["head"] for run in of_stage(tmp_path / "plain", "heads")} == {
        "ievit-dpd"
    }

    data, workdir = shutil.copytree(demo_folder, tmp_path / "data"), tmp_path / "broken"
    table = pd.read_csv(data / "labels.csv", dtype=str)
    test = table.index[table.part == "test"]
    table.iloc[test, 2:] = table.iloc[np.random.default_rng(0).permutation(test), 2:].to_numpy()
    table.to_csv(data / "labels.csv", index=False)
    arguments = [*isolation(), *command(data, workdir, *options)]
    with psutil.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "#3 " in line)
        ray_processes = process.children(recursive=True)
        time.sleep(0.2)
        os.kill(process.pid, signal.SIGKILL)
    for orphan in ray_processes:  # Ray's agents would take a minute to notice
        with suppress(psutil.NoSuchProcess):
            orphan.kill()

    resumed, shown = search(data, workdir, *options)
    assert "#2 " not in shown
    assert Path(resumed["predictions"]).read_text() == Path(plain["predictions"]).read_text()
    assert resumed["test"] != plain["test"]
    assert [(run.info.run_name, run.info.status) for run in runs(workdir, "trial")] == [
        (run.info.run_name, "FINISHED") for run in runs(tmp_path / "plain", "trial")
    ]


def test_a_search_whose_trials_all_fail_says_why(demo_folder, workdir):
    options = (
        "--trials",
        "2",
        "--workers",
        "1",
        "--set",
        "head=ievit",
        "--set",
        "image_size=48",
        "--set",
        "head.patch=32",
    )
    row, _ = search(demo_folder, workdir, *options, status=1)
    assert row["status"] == "failed" and "multiple of its patch" in row["error"]
    assert [run.info.status for run in runs(workdir, "trial")] == ["FAILED"] * 2


CLUSTER = """
import os, subprocess, sys
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
from harness.workers.cluster import guard
import ray
guard()
cluster = ray.init(
    address="local", num_cpus=2, num_gpus=2, resources={"TPU": 0}, include_dashboard=False,
    object_store_memory=10**8, log_to_driver=False,
)
sys.exit(subprocess.call([*sys.argv[1:], "--ray-address", cluster.address_info["gcs_address"]]))
"""


def test_a_search_joins_a_cluster_and_gives_each_trial_a_gpu(demo_folder, workdir):
    wrapper = [sys.executable, "-c", CLUSTER]
    row, shown = search(demo_folder, workdir, "--trials", "3", wrapper=wrapper)
    assert row["status"] == "finished" and "2 worker(s) with 1 GPU each" in shown

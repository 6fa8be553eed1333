"""Whole searches, in real processes. Where the system allows, they have no network but loopback."""

import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from conftest import isolation
from harness import api
from searching import bench, of_stage, runs, search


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

    assert (
        len(list(workdir.glob("fits/weights/*"))) <= 12 < len(list(workdir.glob("fits/records/*")))
    )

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
    arguments = [*isolation(), *bench(data, workdir, "--search", *options)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "#3 " in line)
        time.sleep(0.2)
        process.kill()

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

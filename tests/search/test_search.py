"""Whole searches. One runs on Ray, where possible with no network but loopback."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from harness import api, cli
from harness.search.logger import TrialLogger
from searching import bench, of_stage, runs, search


def test_a_search_tries_everything_and_is_done_once(demo_folder, workdir, capsys):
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
    assert (tried[varied] > 1).all() and tried["head"] == 13 and tried["ensembler.a"] > 1

    assert (
        len(list(workdir.glob("fits/weights/*"))) <= 12 < len(list(workdir.glob("fits/records/*")))
    )

    page = api.report("demo", workdir / "report.html", workdir=workdir).read_text()
    assert 'alt="Parameter importance"' in page

    capsys.readouterr()
    [again] = api.bench("demo", search=True, trials=30, data=demo_folder, workdir=workdir).rows
    assert json.loads(again.model_dump_json()) == row and "Ray" not in capsys.readouterr().err
    assert len(runs(workdir, "trial")) == len(trials)


def test_a_search_repeats_exactly_through_an_interruption_and_with_other_test_labels(
    demo_folder, workdir, tmp_path, without_ray, monkeypatch, capsys
):
    def run(data, workdir):
        options = {"only": ["ievit-dpd"], "trials": 6, "data": data, "workdir": workdir}
        return api.bench("demo", search=True, **options).rows[0]

    broken = shutil.copytree(workdir, tmp_path / "broken")
    plain = run(demo_folder, workdir)
    assert {run.data.params["head"] for run in of_stage(workdir, "heads")} == {"ievit-dpd"}

    data = shutil.copytree(demo_folder, tmp_path / "data")
    table = pd.read_csv(data / "labels.csv", dtype=str)
    test = table.index[table.part == "test"]
    table.iloc[test, 2:] = table.iloc[np.random.default_rng(0).permutation(test), 2:].to_numpy()
    table.to_csv(data / "labels.csv", index=False)

    def interrupt(at):
        def stored(logger, trial):
            if at(trial):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TrialLogger, "stored", stored)
            run(data, broken)

    interrupt(lambda trial: trial.job.stage == "cross-validation")
    interrupt(lambda trial: trial.number == 4 and trial.last.curves)
    capsys.readouterr()
    interrupt(lambda trial: trial.number == 6)
    assert "going on after 5 trials" in (shown := capsys.readouterr().err) and "#2 " not in shown
    resumed = run(data, broken)
    assert Path(resumed.predictions).read_text() == Path(plain.predictions).read_text()
    assert resumed.test != plain.test
    assert [(run.info.run_name, run.info.status) for run in runs(broken, "trial")] == [
        (run.info.run_name, "FINISHED") for run in runs(workdir, "trial")
    ]


def test_a_search_whose_trials_all_fail_says_why(demo_folder, workdir, without_ray):
    settings = "--set=head=ievit", "--set=image_size=48", "--set=head.patch=32"
    _, _, _, *arguments = bench(demo_folder, workdir, "--search", "--trials", 2, *settings)
    done = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    [row] = json.loads(done.stdout)["rows"]
    assert done.exit_code == 1
    assert row["status"] == "failed" and "multiple of its patch" in row["error"]
    assert [run.info.status for run in runs(workdir, "trial")] == ["FAILED"] * 2

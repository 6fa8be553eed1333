"""Against a real MLflow server, which the test starts on loopback."""

import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

from conftest import harness, probabilities, serving
from harness import api
from harness.results import Row
from harness.storage.workspace import Workspace
from harness.tracking import client
from harness.tracking.address import without_credentials, without_password
from harness.tracking.store import Tracker, all_results
from searching import GATED, bench, halted

PASSWORD = "s3cr%40t-word"


@pytest.fixture
def command(tmp_path, monkeypatch):
    for name in "MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY":
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return [
        *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1"),
        f"--backend-store-uri=sqlite:///{tmp_path}/team.db",
        f"--artifacts-destination={tmp_path}/artifacts",
    ]


def log_in(monkeypatch, address):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address.replace("//", f"//ada:{PASSWORD}@"))


def files_with_the_password(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()]


def test_a_team_server_gets_results_but_no_patient_data(
    command, demo_folder, workdir, tmp_path, monkeypatch, plots
):
    stored = tmp_path / "artifacts"
    with serving(command) as (_, address):
        log_in(monkeypatch, address)
        options = {"only": ["ievit"], "data": demo_folder, "workdir": workdir}
        [row] = api.bench("demo", **options).rows
        ids = pd.read_csv(row.predictions, dtype=str)["id"]
        for table in stored.rglob("*_predictions.csv"):
            assert not pd.read_csv(table, dtype=str)["id"].str.fullmatch(r"\d{5}").any()
        assert list(stored.rglob("roc.png")) and not list(stored.rglob("*patches.png"))

        colleague = tmp_path / "colleague"
        assert api.leaderboard("demo", colleague).rows[0].test == row.test
        found = api.predict(row.run_id, demo_folder / f"{ids[0]}.png", workdir=colleague).table
        assert found.iloc[0, :6].tolist() == pytest.approx(
            probabilities(row.predictions)[0], abs=0.01
        )

        [shared] = api.bench("demo", seed=1, patient_data=True, **options).rows
        [table] = stored.rglob(f"{shared.run_id}/artifacts/test_predictions.csv")
        assert table.read_text() == Path(shared.predictions).read_text()
        assert list(stored.rglob("*patches.png"))

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    gone = harness("leaderboard", "demo", "--workdir", workdir)
    assert gone.returncode == 2 and f"Can't use MLflow at {address}" in gone.stderr
    assert "s3cr" not in gone.stderr and not files_with_the_password(tmp_path)


@pytest.mark.parametrize("password", ["plain-s3cr", "s3cr/slashed", "s3cr@t", "s3cr%40t"])
def test_credentials_are_cut_from_any_text(monkeypatch, password):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"postgresql://ada:{password}@127.0.0.1/runs")
    assert without_credentials(uri) == "postgresql://127.0.0.1/runs"
    assert "s3cr" not in without_password(f"bad port {password.partition('/')[0]!r} in {uri}")


def test_a_failed_runs_error_holds_no_password(workdir, monkeypatch):
    run = Tracker(Workspace.open(workdir), "demo").open("key", "failed", "trial", {})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://ada:plain-s3cr@127.0.0.1/runs")
    run.close("FAILED", error="bad port 'plain-s3cr'")
    assert run.client.get_run(run.id).data.tags["harness.error"] == "bad port '***'"


def test_a_password_that_is_also_a_word_spoils_no_other_text(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "postgresql://run:run@127.0.0.1/run")
    assert (
        without_credentials(f"A run failed at {uri}")
        == "A run failed at postgresql://127.0.0.1/run"
    )
    assert without_password("not running: bad port 'run'") == "not running: bad port '***'"


class Databricks(MlflowClient):
    """A local store, with the rules that Databricks adds, and pages of few experiments."""

    store = ""

    def __init__(self, uri):
        super().__init__(self.store)

    def create_experiment(self, name, *arguments):
        assert name.rpartition("/")[0] in ("/Shared", "/Users/ada"), "not in a folder that exists"
        return super().create_experiment(name, *arguments)

    def get_experiment_by_name(self, name):
        assert name.startswith("/"), "not an absolute path"
        return super().get_experiment_by_name(name)

    def search_experiments(self, **options):
        return super().search_experiments(max_results=40, **options)

    def search_runs(self, experiments, *arguments, **options):
        assert 0 < len(experiments) <= 100, "too many experiment_ids"
        return super().search_runs(experiments, *arguments, **options)


def test_databricks_gets_paths_and_every_page_of_experiments_is_read(
    workdir, tmp_path, monkeypatch
):
    def log(benchmark):
        run = Tracker(workspace, benchmark).open("key", "one", "result", {})
        fields = {"protocol": "held-out", "version": 1, "fingerprint": "f", "score": "auc"}
        run.log_row(Row(name="one", fidelity="smoke", seed=0, run_id=run.id, **fields))
        run.close("FINISHED")

    monkeypatch.chdir(tmp_path)
    workspace = Workspace.open(workdir)
    Tracker(workspace, "someone else's")
    monkeypatch.setattr(Databricks, "store", f"sqlite:///{workspace.database}")
    monkeypatch.setattr(client, "MlflowClient", Databricks)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    log("oldest")
    for number in range(110):
        Tracker(workspace, f"empty {number}")
    log("newest")
    Tracker(workspace, "oldest").open("other", "running", "result", {})
    assert list(all_results(workspace)) == ["newest", "oldest"]
    assert len(api.leaderboard("oldest", colleague := tmp_path / "colleague").rows) == 1
    assert not api.leaderboard("demo", colleague).rows and not colleague.exists()
    assert not Databricks("").get_experiment_by_name("/Shared/fundus-harness-demo")

    monkeypatch.setenv("HARNESS_EXPERIMENT_PREFIX", "/Users/ada/")
    log("private")
    assert list(all_results(workspace)) == ["private"]


@pytest.mark.slow
def test_a_search_outlasts_a_minute_without_its_server(
    command, demo_folder, workdir, tmp_path, monkeypatch
):
    monkeypatch.setattr("searching.isolation", list)  # it must reach the server
    with serving(command) as (_, address):
        log_in(monkeypatch, address)
        search = bench(demo_folder, workdir, *GATED, "--search", "--trials", 4, "--workers", 1)
        process = halted(search, "third training", tmp_path)
    (tmp_path / "halted").unlink()
    time.sleep(60)
    assert process.poll() is None
    with serving(command, int(address.rpartition(":")[2])):
        while process.poll() is None:
            (tmp_path / "halted").unlink(missing_ok=True)
            time.sleep(0.05)
        logged = MlflowClient(address).search_runs(["1"])
    assert process.returncode == 0, (tmp_path / "output").read_text()
    assert {run.info.status for run in logged} == {"FINISHED"}
    assert len({run.info.run_name for run in logged}) == len(logged) > 6
    assert not files_with_the_password(tmp_path)

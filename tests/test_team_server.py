"""Against a real MLflow server, which the test starts on loopback."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from conftest import probabilities, serving
from harness import api


def test_a_team_server_gets_results_but_no_patient_data(
    demo_folder, workdir, tmp_path, monkeypatch
):
    stored = tmp_path / "artifacts"
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1"]
    command += [
        f"--backend-store-uri=sqlite:///{tmp_path}/team.db",
        f"--artifacts-destination={stored}",
    ]
    for name in "MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY":
        monkeypatch.setenv(name, "false")
    with serving(command) as (_, address):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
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

"""What earlier releases stored opens whole, and so does a work directory that has moved."""

import json
from pathlib import Path

import alembic.command
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config

from conftest import unpack_stored
from harness import api
from harness.errors import UserError
from harness.reporting.rescoring import rescored
from harness.storage import workspace
from harness.training import manifest
from playing import stored_history

FORMATS = range(1, max(workspace.FORMAT, manifest.FORMAT) + 1)


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_work_directory_and_model_open(tmp_path, number):
    folder = unpack_stored(number, tmp_path / "100% moved?")
    work, [then] = folder / "work", json.loads((folder / "report.json").read_text())["rows"]
    [row] = api.leaderboard("demo", work).rows
    assert (row.run_id, row.test) == (then["run_id"], then["test"])
    page = api.report("demo", tmp_path / "r.html", patient_data=True, workdir=work).read_text()
    assert "data:image/jpeg" in page
    [history] = map(stored_history, work.glob("studies/*.log"))
    assert history.found("heads") and all(map(history.maker, history.best().members))

    expected = pd.read_csv(row.predictions, dtype={"id": str}, index_col="id")
    [photos] = work.glob("data/demo-*/")
    for model in row.run_id, folder / "model":
        found = api.predict(model, photos, workdir=work).table.loc[expected.index, expected.columns]
        assert found.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.03)

    [split] = work.glob("splits/*.csv")
    before, settings = split.read_text(), {"dataset.images": 60}
    options = {"only": ["densenet121"], "data": photos, "settings": settings, "workdir": work}
    assert api.bench("demo", **options).rows[0].fingerprint == row.fingerprint
    assert split.read_text() == before


@pytest.mark.usefixtures("plots")
def test_stored_figures_of_two_classes_become_the_positive_ones(tmp_path):
    work = unpack_stored("two-classes", tmp_path) / "work"
    then = json.loads((tmp_path / "report.json").read_text())["rows"]
    assert then[1]["test"]["sensitivity"] == 0.5
    good, never = rows = api.leaderboard("eyes", work).rows
    assert [row.run_id for row in rows] == [row["run_id"] for row in then]
    for figures in never.test, never.validation, never.train:
        assert (figures["sensitivity"], figures["specificity"], figures["ppv"]) == (0, 1, None)
    assert never.test["macro_auc"] == then[1]["test"]["macro_auc"]
    assert "predicts healthy for every image" in never.warnings and never.from_leader.value < 0
    assert good.interval["macro_auc"][0] < 0.9 and "one patient's" in good.notes[-1]
    assert api.leaderboard("eyes", work).rows == rows
    logged = MlflowClient(f"sqlite:///{work / 'mlflow.db'}").get_run(never.run_id).data.metrics
    assert logged["test.sensitivity"] == 0 and np.isnan(logged["test.ppv"])
    assert (work / "artifacts" / never.run_id / "artifacts/calibration.png").is_file()

    model = work / "artifacts" / never.run_id / "artifacts/model"  # as if it were an export
    assert rescored(manifest.Manifest.load(model).result, model, None).test == never.test

    moved = pd.read_csv(good.predictions, dtype=str)["id"][0]
    [file] = tmp_path.glob(f"eyes/*/{Path(moved).stem}.jpg")
    file.rename(tmp_path / "eyes" / ("ill" if file.parent.name != "ill" else "healthy") / "x.jpg")
    [outdated] = {row.outdated for row in api.leaderboard(tmp_path / "eyes.toml", work).rows}
    assert "1 image" in outdated


@pytest.mark.usefixtures("plots")
def test_mlflow_finds_the_files_of_a_moved_work_directory(tmp_path):
    work = unpack_stored(workspace.FORMAT, tmp_path) / "work"
    [row] = api.leaderboard("demo", work).rows
    client = MlflowClient(f"sqlite:///{work / 'mlflow.db'}")
    assert Path(client.download_artifacts(row.run_id, "roc.png")).is_file()


def test_an_earlier_mlflows_database_is_migrated_whole_or_not_at_all(tmp_path, monkeypatch):
    work = unpack_stored(1, tmp_path) / "work"
    [then] = json.loads((tmp_path / "report.json").read_text())["rows"]
    alembic.command.downgrade(_get_alembic_config(f"sqlite:///{work / 'mlflow.db'}"), "-1")
    before, upgrade = (work / "mlflow.db").read_bytes(), alembic.command.upgrade

    def interrupted(*arguments):
        upgrade(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(alembic.command, "upgrade", interrupted)
        api.leaderboard("demo", work)
    assert (work / "mlflow.db").read_bytes() == before
    [row] = api.leaderboard("demo", work).rows
    assert (row.run_id, row.test) == (then["run_id"], then["test"])


def test_a_later_format_is_refused(tmp_path):
    folder = unpack_stored(1, tmp_path)
    (folder / "work" / "format").write_text("99\n")
    (folder / "model" / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        api.leaderboard("demo", folder / "work")
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        api.predict(folder / "model", tmp_path)
